//! The subscriptions of all of a proxy's callers. Each server is subscribed to once, and its messages are handed out here.

use super::glob;
use super::mailbox::{Letter, Mailbox};
use super::tracker::Tracker;
use crate::native::Result;
use crate::native::engine::{Change, Engine, Heard, Listener, Receipt, Target, Topic};
use crate::native::guard::record::RECORD_KEY;
use crate::native::net::Allowance;
use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// A server counts a proxy as one subscriber. The proxy spells the number of its others in binary, by subscribing to a
/// channel for each digit that is set, so that any proxy can work out the true count.
pub(super) const COUNT_DIGITS: u32 = 20;

/// A server closes a subscribed connection that falls 32 MB behind, and one carries the messages of all subscribers. So
/// after this many bytes, publishers wait until it has caught up.
const CHECKPOINT_BYTES: usize = 1024 * 1024;

pub(super) fn count_channel(name: &[u8], digit: u32) -> Vec<u8> {
    [format!("{RECORD_KEY}:subscribers:{digit}:").as_bytes(), name].concat()
}

pub(super) struct Fanout {
    pub listener: Listener,
    audiences: Arc<Mutex<Audiences>>,
    published_bytes: AtomicUsize,
    checkpoint: AtomicU64,
    write_reports: Mutex<Weak<WriteReports>>,
}

/// For as long as this lives, the servers report every key that is written.
pub(super) struct WriteReports {
    fanout: Arc<Fanout>,
    pub serial: u64,
    pub confirmation: Shared<BoxFuture<'static, Result<()>>>,
}

impl Drop for WriteReports {
    fn drop(&mut self) {
        let current = self.fanout.write_reports.lock();
        // A successor may have started since the last reference to this one went.
        if current.strong_count() == 0 {
            self.fanout.change(&[Change { topic: Topic::Writes, subscribes: false, names: vec![Vec::new()] }]);
        }
    }
}

/// By topic and name.
#[derive(Default)]
struct Audiences([HashMap<Vec<u8>, Audience>; 3]);

#[derive(Default)]
struct Audience {
    subscribers: BTreeMap<SubscriberId, Subscriber>,
    /// How many of them have not asked to leave.
    count: usize,
}

/// A caller's id, and how many of its replies go before the subscription's messages.
pub(super) type SubscriberId = (u64, u64);

struct Subscriber {
    mailbox: Mailbox,
    /// It hears what is published between the changes with these serial numbers.
    serials: Range<u64>,
}

impl Fanout {
    pub fn new(engine: &Arc<Engine>, memory: Arc<Allowance>, tracker: Arc<Tracker>) -> Self {
        let audiences = Arc::<Mutex<Audiences>>::default();
        let heard_by = audiences.clone();
        let listener = Listener::new(engine, Target::Anywhere, move |heard| {
            tracker.hear(&heard);
            heard_by.lock().deliver(heard, &memory);
        });
        Self {
            listener,
            audiences,
            published_bytes: AtomicUsize::new(0),
            checkpoint: AtomicU64::new(0),
            write_reports: Mutex::default(),
        }
    }

    pub fn note_published(&self, bytes: usize) {
        if self.published_bytes.fetch_add(bytes, Relaxed) % CHECKPOINT_BYTES + bytes >= CHECKPOINT_BYTES {
            self.checkpoint.fetch_max(self.change(&[]).serial, Relaxed);
        }
    }

    pub fn write_reports(self: &Arc<Self>) -> Arc<WriteReports> {
        let mut current = self.write_reports.lock();
        current.upgrade().unwrap_or_else(|| {
            let receipt = self.change(&[Change { topic: Topic::Writes, subscribes: true, names: vec![Vec::new()] }]);
            let (serial, confirmation) = (receipt.serial, self.listener.confirmed(receipt).boxed().shared());
            let reports = Arc::new(WriteReports { fanout: self.clone(), serial, confirmation });
            *current = Arc::downgrade(&reports);
            reports
        })
    }

    /// Every change is made under the lock, so that a subscriber can know its serial number beforehand.
    fn change(&self, changes: &[Change]) -> Receipt {
        let _audiences = self.audiences.lock();
        self.listener.change(changes)
    }

    /// The serial number of the change that a server must have confirmed before more is published there.
    pub fn checkpoint(&self) -> u64 {
        self.checkpoint.load(Relaxed)
    }

    /// The servers are asked even for a name that they already send, since only they know whether it is allowed.
    pub fn subscribe(&self, topic: Topic, names: &[Vec<u8>], id: SubscriberId, mailbox: &Mailbox) -> Receipt {
        let mut audiences = self.audiences.lock();
        let (mut changes, serial) = (Changes::new(topic), self.listener.serial() + 1);
        changes.started = names.to_vec();
        for name in names {
            let audience = audiences.0[topic as usize].entry(name.clone()).or_default();
            audience.subscribers.insert(id, Subscriber { mailbox: mailbox.clone(), serials: serial..u64::MAX });
            audience.count += 1;
            changes.recount(name, audience.count - 1, audience.count);
        }
        self.listener.change(&changes.in_order())
    }

    /// What has been published until now is still delivered, until [`forget`](Self::forget).
    pub fn unsubscribe(&self, topic: Topic, subscriptions: &[(Vec<u8>, SubscriberId)]) -> Receipt {
        let mut audiences = self.audiences.lock();
        let (mut changes, serial) = (Changes::new(topic), self.listener.serial() + 1);
        for (name, id) in subscriptions {
            let audience = audiences.0[topic as usize].get_mut(name).expect("it has subscribed");
            audience.subscribers.get_mut(id).expect("it has subscribed").serials.end = serial;
            audience.count -= 1;
            changes.ended.extend((audience.count == 0).then(|| name.clone()));
            changes.recount(name, audience.count + 1, audience.count);
        }
        self.listener.change(&changes.in_order())
    }

    pub fn forget(&self, topic: Topic, subscriptions: &[(Vec<u8>, SubscriberId)]) {
        let audiences = &mut self.audiences.lock().0[topic as usize];
        for (name, id) in subscriptions {
            let audience = audiences.get_mut(name).expect("it has subscribed");
            audience.subscribers.remove(id);
            if audience.subscribers.is_empty() {
                audiences.remove(name);
            }
        }
    }

    /// How many more subscribers a message reaches here than its server counts.
    pub fn uncounted(&self, topic: Topic, channel: &[u8]) -> usize {
        let (audiences, others) = (self.audiences.lock(), |audience: &Audience| audience.count.saturating_sub(1));
        let patterns = audiences.0[Topic::Pattern as usize].iter().filter(|_| topic == Topic::Channel);
        let matching = patterns.filter(|(pattern, audience)| audience.count > 1 && glob::matches(pattern, channel));
        matching.map(|(_, audience)| audience).chain(audiences.0[topic as usize].get(channel)).map(others).sum()
    }
}

impl Audiences {
    fn deliver(&self, heard: Heard<'_>, memory: &Arc<Allowance>) {
        match heard {
            Heard::Message { frame, topic, name, serial } => {
                let Some(audience) = self.0[topic as usize].get(name) else { return };
                // All share one copy, which is charged once, and does not keep the buffer that the frame was read into.
                let (mut charge, is_memory_full) = (memory.charge(), !memory.has_room(frame.len()));
                charge.force(frame.len());
                let message = charge.attach(frame.to_vec());
                for (&(_, after_replies), subscriber) in &audience.subscribers {
                    if subscriber.serials.contains(&serial) {
                        subscriber.mailbox.put(after_replies, Letter::Message(message.clone()), is_memory_full);
                    }
                }
            }
            Heard::Written(_) => {}
            Heard::Gap(cause) => {
                let mut all = self.0.iter().flat_map(HashMap::values).flat_map(|it| it.subscribers.values()).peekable();
                if all.peek().is_some() {
                    tracing::warn!(%cause, "disconnecting the subscribers, since they may have missed messages");
                }
                all.for_each(|subscriber| subscriber.mailbox.disconnect());
            }
        }
    }
}

/// What the servers must be told.
struct Changes {
    topic: Topic,
    started: Vec<Vec<u8>>,
    ended: Vec<Vec<u8>>,
    set_digits: Vec<Vec<u8>>,
    cleared_digits: Vec<Vec<u8>>,
}

impl Changes {
    fn new(topic: Topic) -> Self {
        let (started, ended, set_digits, cleared_digits) = Default::default();
        Self { topic, started, ended, set_digits, cleared_digits }
    }

    fn recount(&mut self, name: &[u8], old: usize, new: usize) {
        let (old, new) = (old.saturating_sub(1), new.saturating_sub(1));
        for digit in (0..COUNT_DIGITS).filter(|digit| (old ^ new) >> digit & 1 == 1 && self.topic != Topic::Pattern) {
            let list = if new >> digit & 1 == 1 { &mut self.set_digits } else { &mut self.cleared_digits };
            list.push(count_channel(name, digit));
        }
    }

    fn in_order(self) -> [Change; 4] {
        [(true, self.started), (true, self.set_digits), (false, self.cleared_digits), (false, self.ended)]
            .map(|(subscribes, names)| Change { topic: self.topic, subscribes, names })
    }
}
