//! What callers saw, and whether one Redis could have shown them that.

use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, VecDeque};
use todc_utils::linearizability::WGLChecker;
use todc_utils::linearizability::history::{Action, History};
use todc_utils::specifications::Specification;

/// Each id has one of each, under a key of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Object {
    Value,
    Stream,
    Ledger,
}

impl Object {
    pub fn key(self, id: u32, round: u32) -> String {
        format!("k:{id}:{round}:{self:?}")
    }
}

/// Every number that is written is unique, and 0 stands for nothing.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Op {
    Read,
    /// Gives the value that it replaces, so that no lost write is covered by the next.
    Swap(u64),
    Add(u64),
    /// Gives the stream's next entry to its group.
    Take,
    Acknowledge(u64),
    CountPending,
    /// Appends to the ledger, and gives the port of the server that ran it.
    Note(u64),
}

impl Op {
    pub fn object(self) -> Object {
        match self {
            Self::Read | Self::Swap(_) => Object::Value,
            Self::Note(_) => Object::Ledger,
            _ => Object::Stream,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Gave(u64),
    /// A watched key had changed.
    Aborted,
    NotRun(String),
    /// It may have run, or may run at any later time.
    Unknown(String),
    /// An error that no outage explains.
    Wrong(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Event {
    pub id: u32,
    pub op: Op,
    pub began: u64,
    pub ended: u64,
    pub outcome: Outcome,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct Model {
    value: u64,
    unread: VecDeque<u64>,
    pending: BTreeSet<u64>,
}

impl Specification for Model {
    type State = Self;
    type Operation = (Op, Option<u64>);

    fn init() -> Self {
        Self::default()
    }

    fn apply(&(op, reply): &Self::Operation, state: &Self) -> (bool, Self) {
        let mut next = state.clone();
        let expected = match op {
            Op::Read => next.value,
            Op::Swap(new) => std::mem::replace(&mut next.value, new),
            Op::Add(entry) => {
                next.unread.push_back(entry);
                0
            }
            Op::Take => next.unread.pop_front().inspect(|&entry| _ = next.pending.insert(entry)).unwrap_or(0),
            Op::Acknowledge(entry) => next.pending.remove(&entry).into(),
            Op::CountPending => next.pending.len() as u64,
            Op::Note(_) => unreachable!("ledgers have a check of their own"),
        };
        (reply.is_none_or(|reply| reply == expected), next)
    }
}

/// For the events of one value or one stream. A write whose outcome is unknown never ends, so the checker may place it
/// anywhere after its start, and placing it last is the same as leaving it out.
pub fn is_linearizable(events: &[&Event]) -> bool {
    let mut actions = Vec::new();
    for (caller, event) in events.iter().enumerate() {
        let (reply, ended) = match event.outcome {
            Outcome::Gave(reply) => (Some(reply), event.ended),
            Outcome::Unknown(_) if !matches!(event.op, Op::Read | Op::CountPending) => (None, u64::MAX),
            Outcome::Wrong(_) => return false,
            _ => continue,
        };
        actions.push(((event.began, 0), (caller, Action::Call((event.op, reply)))));
        actions.push(((ended, 1), (caller, Action::Response((event.op, reply)))));
    }
    actions.sort_by_key(|(time, _)| *time);
    let actions = Vec::from_iter(actions.into_iter().map(|(_, action)| action));
    actions.is_empty() || WGLChecker::<Model>::is_linearizable(History::from_actions(actions))
}

/// A time in which Redis itself may lose what one server acknowledges.
#[derive(Debug, Clone)]
pub struct Lapse {
    pub shard: String,
    pub port: u16,
    pub from: u64,
    pub to: u64,
}

/// What is wrong with a ledger's final entries, if anything.
pub fn audit(events: &[&Event], entries: &[u64], lapses: &[Lapse]) -> Option<String> {
    let mut places = Vec::new();
    for event in events {
        let Op::Note(entry) = event.op else { unreachable!() };
        let found = Vec::from_iter((0..entries.len()).filter(|&place| entries[place] == entry));
        let is_excused = |port: u64| {
            lapses.iter().any(|it| u64::from(it.port) == port && it.from <= event.ended && event.began <= it.to)
        };
        match (&event.outcome, &found[..]) {
            (Outcome::Gave(port), []) if !is_excused(*port) => return Some(format!("{event:?} is lost")),
            (Outcome::Wrong(_), _) => return Some(format!("{event:?} failed")),
            (Outcome::NotRun(_), [_]) => return Some(format!("{event:?} ran")),
            (_, [_, _, ..]) => return Some(format!("{event:?} ran twice")),
            (Outcome::Gave(_), &[place]) => places.push((place, event)),
            _ => {}
        }
    }
    places.sort_by_key(|(place, _)| *place);
    let swapped = places.windows(2).find(|pair| pair[1].1.ended < pair[0].1.began);
    swapped.map(|pair| format!("{pair:?} are out of order"))
}

#[test]
fn a_write_whose_outcome_is_unknown_may_run_late_or_never_but_not_twice() {
    let passes = |reads: &[u64]| {
        let write = Event { id: 0, op: Op::Swap(7), began: 0, ended: 1, outcome: Outcome::Unknown(String::new()) };
        let clear = |(&seen, at)| Event { id: 0, op: Op::Swap(0), began: at, ended: at, outcome: Outcome::Gave(seen) };
        let events = Vec::from_iter(reads.iter().zip(2..).map(clear).chain([write]));
        is_linearizable(&Vec::from_iter(&events))
    };
    assert!(passes(&[0, 0]) && passes(&[7, 0]) && passes(&[0, 7]));
    assert!(!passes(&[7, 7]) && !passes(&[8]));
}
