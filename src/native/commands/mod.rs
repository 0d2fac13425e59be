//! What must be known about a command before it is sent: what it does to a connection, and where its keys are.

pub(crate) mod blocking;
mod reported;
mod table;

use crate::native::resp::Command;
use smallvec::SmallVec;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    /// Changes nothing.
    Read,
    /// A read that goes a page at a time, with a cursor that is good on one server only.
    Cursor,
    /// May change data, or is not known.
    Write,
    /// Waits for data to arrive.
    Blocking,
    /// Waits for the writes before it on its connection to be replicated or saved.
    Wait,
    /// Deletes the placement record, along with everything else.
    Flush,
    /// Changes or asks about the connection that it is sent on.
    Connection,
}

/// Where a command's keys are among its arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keys {
    None,
    /// From `first` to `last`, which counts from the end if it is negative.
    Range {
        first: u8,
        last: i8,
        step: u8,
    },
    /// The argument at `at` says how many follow it. There may be one more, a destination, at position 1.
    Counted {
        at: u8,
        has_destination: bool,
    },
    /// The argument at `at` says how many follow it, each `step` after the last.
    CountedGroups {
        at: u8,
        step: u8,
    },
    /// The first half of what follows `STREAMS`.
    Streams,
    /// At position 1, and after a `STORE` option, the first of which can stand at this position.
    Storing(u8),
    /// The table lacks the command, and the server says that it never has any.
    Undeclared,
    /// Only the server can say.
    Unknown,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Spec {
    pub class: Class,
    pub keys: Keys,
}

pub(crate) type Positions = SmallVec<[usize; 4]>;

impl Spec {
    pub const UNKNOWN: Self = Self { class: Class::Write, keys: Keys::Unknown };

    #[inline]
    pub fn of(command: Command<'_>) -> Self {
        table::look_up(upper_case_name(command, &mut [0; 24]), command)
    }

    #[cfg(feature = "proxy")]
    #[inline]
    pub fn is_script(self) -> bool {
        matches!(self.keys, Keys::Counted { at: 2, has_destination: false }) && self.class != Class::Blocking
    }

    /// Whether a read handle may send it.
    pub fn is_read(self, command: Command<'_>) -> bool {
        match self.class {
            Class::Read | Class::Cursor => true,
            Class::Blocking => command.has(0, "XREAD"),
            _ => command.has(0, "SCRIPT") && (command.has(1, "LOAD") || command.has(1, "EXISTS")),
        }
    }
}

/// Empty if the name is longer than the buffer.
#[inline]
pub(crate) fn upper_case_name<'a>(command: Command<'_>, buffer: &'a mut [u8]) -> &'a [u8] {
    let given = command.argument(0);
    let name = buffer.get_mut(..given.len()).unwrap_or_default();
    name.iter_mut().zip(given).for_each(|(upper, given)| *upper = given.to_ascii_uppercase());
    name
}

impl Keys {
    pub const FIRST: Self = Self::Range { first: 1, last: 1, step: 1 };

    /// A command that is too short for its keys gives those that it has. Redis will refuse it.
    pub fn positions(self, command: Command<'_>) -> Positions {
        let length = command.len();
        let mut positions: Positions = match self {
            Self::None | Self::Undeclared | Self::Unknown => Positions::new(),
            Self::Range { first, last, step } => {
                let last = usize::try_from(last).unwrap_or(length.saturating_add_signed(last.into()));
                (first.into()..=last).step_by(step.into()).collect()
            }
            Self::Counted { at, has_destination } => {
                let count = command.number(at.into()).unwrap_or(0).min(length);
                has_destination.then_some(1).into_iter().chain((usize::from(at) + 1..).take(count)).collect()
            }
            Self::CountedGroups { at, step } => {
                let count = command.number(at.into()).unwrap_or(0).min(length);
                (usize::from(at) + 1..).step_by(step.into()).take(count).collect()
            }
            Self::Streams => blocking::stream_option(command, "STREAMS")
                .map(|streams| (streams + 1..).take((length - streams - 1) / 2).collect())
                .unwrap_or_default(),
            Self::Storing(options) => {
                let is_store = |&at: &usize| command.has(at, "STORE") || command.has(at, "STOREDIST");
                [1].into_iter().chain((options.into()..length).filter(is_store).map(|at| at + 1)).collect()
            }
        };
        positions.retain(|position| *position < length);
        positions
    }
}
