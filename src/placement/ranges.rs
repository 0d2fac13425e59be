//! Sets of slots, written as `0-5460,9000`.

use std::collections::BinaryHeap;
use std::fmt;
use std::str::FromStr;

/// A set of slots, held as ascending ranges that do not touch.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SlotRanges(Vec<(u32, u32)>);

/// Why text is not a list of slot ranges. Ranges are numbered from 1.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the variants")]
pub enum RangeError {
    #[error("range {0} is not a slot number or two joined by \"-\"")]
    Malformed(usize),
    #[error("the range {0}-{1} runs backwards")]
    Backwards(u32, u32),
    #[error("slot {0} is listed twice")]
    Repeated(u32),
}

impl SlotRanges {
    /// Every slot, in ascending order.
    pub fn slots(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().flat_map(|&(first, last)| first..=last)
    }

    /// The first and last slot of each range.
    pub fn bounds(&self) -> &[(u32, u32)] {
        &self.0
    }

    /// The number of slots.
    pub fn len(&self) -> u32 {
        self.0.iter().fold(0, |count, (first, last)| count.saturating_add(last - first).saturating_add(1))
    }

    /// Whether there are no slots.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a slot that is above all the others.
    pub(super) fn push(&mut self, slot: u32) {
        self.push_range(slot, slot);
    }

    fn push_range(&mut self, first: u32, last: u32) {
        match self.0.last_mut() {
            Some((_, end)) if *end + 1 == first => *end = last,
            _ => self.0.push((first, last)),
        }
    }
}

impl FromIterator<u32> for SlotRanges {
    fn from_iter<I: IntoIterator<Item = u32>>(slots: I) -> Self {
        let mut slots = BinaryHeap::from_iter(slots).into_sorted_vec();
        slots.dedup();
        let mut ranges = Self::default();
        slots.into_iter().for_each(|slot| ranges.push(slot));
        ranges
    }
}

impl FromStr for SlotRanges {
    type Err = RangeError;

    fn from_str(text: &str) -> Result<Self, RangeError> {
        let mut bounds = Vec::new();
        for (number, range) in (1..).zip(text.split(',')).filter(|_| !text.trim().is_empty()) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let slot = |text: &str| text.trim().parse::<u32>().map_err(|_| RangeError::Malformed(number));
            let (first, last) = (slot(first)?, slot(last)?);
            if first > last {
                return Err(RangeError::Backwards(first, last));
            }
            bounds.push((first, last));
        }
        // A heap sorts in a tenth of the WebAssembly that `sort` takes.
        let bounds = BinaryHeap::from(bounds).into_sorted_vec();
        let mut ranges = Self::default();
        for (first, last) in bounds {
            if ranges.0.last().is_some_and(|&(_, end)| end >= first) {
                return Err(RangeError::Repeated(first));
            }
            ranges.push_range(first, last);
        }
        Ok(ranges)
    }
}

impl fmt::Display for SlotRanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (first, last)) in self.0.iter().enumerate() {
            write!(f, "{}{first}", if position == 0 { "" } else { "," })?;
            if first != last {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}
