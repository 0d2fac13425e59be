//! Sets of slots that can be asked about one slot quickly.

use crate::placement::SlotRanges;
use serde::{Deserialize, Serialize};

/// Past every slot of ids come those that stand for each shard's pinned keys.
pub(crate) const FIRST_PINNED_SLOT: u32 = 20_000;
const SLOT_LIMIT: u32 = FIRST_PINNED_SLOT + 2 * crate::placement::MAX_SHARDS as u32;

/// A bit for each slot, with no empty word at the end. It is stored as ranges.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Slots(Vec<u64>);

impl Slots {
    #[inline]
    pub fn contains(&self, slot: u32) -> bool {
        self.0.get(slot as usize / 64).is_some_and(|word| word >> (slot % 64) & 1 == 1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        (0..self.0.len() as u32 * 64).filter(|&slot| self.contains(slot))
    }

    pub fn without(&self, other: &Self) -> Self {
        self.iter().filter(|&slot| !other.contains(slot)).collect()
    }
}

impl Extend<u32> for Slots {
    fn extend<I: IntoIterator<Item = u32>>(&mut self, slots: I) {
        for slot in slots {
            let word = slot as usize / 64;
            self.0.resize(self.0.len().max(word + 1), 0);
            self.0[word] |= 1 << (slot % 64);
        }
    }
}

impl FromIterator<u32> for Slots {
    fn from_iter<I: IntoIterator<Item = u32>>(slots: I) -> Self {
        let mut set = Self::default();
        set.extend(slots);
        set
    }
}

impl From<Slots> for String {
    fn from(slots: Slots) -> Self {
        slots.iter().collect::<SlotRanges>().to_string()
    }
}

impl TryFrom<String> for Slots {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_in_range = |ranges: &SlotRanges| ranges.bounds().last().is_none_or(|&(_, last)| last < SLOT_LIMIT);
        text.parse().ok().filter(is_in_range).map(|ranges| ranges.slots().collect()).ok_or("these are not slots")
    }
}
