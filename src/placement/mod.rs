//! Which shard owns a hash.
//!
//! Both kinds of placement are one table of `base` rows. The hash modulo `base` picks the row, and a second mix of the
//! hash picks the slot in it. `modulo` is the table with one row for each shard and one slot in each row.

mod flows;
mod ranges;
mod stored;

pub use flows::Flow;
pub use ranges::{RangeError, SlotRanges};

/// The most shards in a placement, and the largest `base`.
pub const MAX_SHARDS: usize = 2048;

const NOMINAL_SLOTS: u32 = 16384;
const UNOWNED: u16 = u16::MAX;

/// The number of slots in a table of this `base`, which is 1 or more.
pub fn slot_count(base: u32) -> u32 {
    base * NOMINAL_SLOTS.div_ceil(base)
}

/// The rule that a placement follows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// The hash modulo the number of shards, in list order, as in the Java router.
    Modulo,
    /// Each shard lists the slots that it owns, so a change can move the minimum.
    Slots,
}

/// Why shards and slots do not make a placement.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the variants")]
pub enum PlacementError {
    #[error("there are {0} shards, and a placement needs 1 to {MAX_SHARDS}")]
    ShardCount(usize),
    #[error("the base is {0}, and must be 1 to {MAX_SHARDS}")]
    Base(u32),
    #[error("slot {slot} is past the last one, {last}")]
    OutOfRange { shard: usize, slot: u32, last: u32 },
    #[error("slots {slots} belong to shard \"{other}\" too")]
    Overlap { shard: usize, other: String, slots: SlotRanges },
    #[error("no shard owns slots {0}")]
    Gap(SlotRanges),
}

/// The steps from a hash to its slot. Under `modulo` each shard is one row of one slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub struct Arithmetic {
    /// The id's hash.
    pub hash: u32,
    /// What it is divided by.
    pub base: u32,
    /// The remainder.
    pub row: u32,
    /// The number of slots in a row.
    pub row_length: u32,
    /// The second mix of the hash, which picks the slot within the row.
    pub mix: u32,
    /// The result.
    pub slot: u32,
}

/// Named shards and the hashes that each owns. Every hash has exactly one owner.
#[derive(Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(into = "stored::Stored", try_from = "stored::Stored")]
pub struct Placement {
    kind: Kind,
    names: Vec<String>,
    base: u32,
    /// ⌈2⁶⁴ / base⌉, which turns the remainder into two multiplications.
    reciprocal: u64,
    row_length: u32,
    owners: Vec<u16>,
}

impl Placement {
    /// The Java router's placement over these shards, in this order.
    pub fn modulo(names: Vec<String>) -> Result<Self, PlacementError> {
        let count = checked_count(&names)?;
        Ok(Self::new(Kind::Modulo, names, count.into(), (0..count).collect()))
    }

    /// A slot table from each shard's name and slots, or every fault in it.
    pub fn slots(base: u32, shards: Vec<(String, SlotRanges)>) -> Result<Self, Vec<PlacementError>> {
        let (names, ranges): (Vec<_>, Vec<_>) = shards.into_iter().unzip();
        checked_count(&names).map_err(|error| vec![error])?;
        if !(1..=MAX_SHARDS as u32).contains(&base) {
            return Err(vec![PlacementError::Base(base)]);
        }
        let mut owners = vec![UNOWNED; slot_count(base) as usize];
        let mut errors = Vec::new();
        for (shard, ranges) in ranges.iter().enumerate() {
            let mut shared: Option<(u16, SlotRanges)> = None;
            for slot in ranges.slots() {
                match owners.get(slot as usize).copied() {
                    Some(UNOWNED) => owners[slot as usize] = shard as u16,
                    Some(owner) => {
                        let (other, slots) = shared.get_or_insert((owner, SlotRanges::default()));
                        if *other == owner {
                            slots.push(slot);
                        }
                    }
                    None => {
                        errors.push(PlacementError::OutOfRange { shard, slot, last: slot_count(base) - 1 });
                        break;
                    }
                }
            }
            if let Some((other, slots)) = shared {
                errors.push(PlacementError::Overlap { shard, other: names[usize::from(other)].clone(), slots });
            }
        }
        let gap: SlotRanges =
            (0..).zip(&owners).filter(|&(_, &owner)| owner == UNOWNED).map(|(slot, _)| slot).collect();
        if !gap.is_empty() {
            errors.push(PlacementError::Gap(gap));
        }
        if errors.is_empty() { Ok(Self::new(Kind::Slots, names, base, owners)) } else { Err(errors) }
    }

    fn new(kind: Kind, names: Vec<String>, base: u32, owners: Vec<u16>) -> Self {
        let reciprocal = (u64::MAX / u64::from(base)).wrapping_add(1);
        Self { kind, names, base, reciprocal, row_length: owners.len() as u32 / base, owners }
    }

    /// The slot table that places every hash where this placement does.
    pub fn to_slots(&self) -> Self {
        let copies = slot_count(self.base) as usize / self.owners.len();
        let owners = self.owners.iter().flat_map(|&owner| std::iter::repeat_n(owner, copies)).collect();
        Self::new(Kind::Slots, self.names.clone(), self.base, owners)
    }

    /// The position in [`names`](Self::names) of the shard that owns a hash.
    #[inline(always)]
    pub fn index(&self, hash: u32) -> usize {
        let slot = self.slot(hash) as usize;
        // Under modulo the table maps each slot to itself.
        if self.row_length == 1 {
            return slot;
        }
        // SAFETY: a row is below `base` and a place in it below `row_length`, and the table has their product of slots.
        usize::from(*unsafe { self.owners.get_unchecked(slot) })
    }

    /// The slot of a hash. Under `modulo` each shard is one slot.
    #[inline(always)]
    pub fn slot(&self, hash: u32) -> u32 {
        // Lemire's remainder. WebAssembly has no 128-bit product, but for so small a base the top 32 bits of the
        // fraction, rounded up, are enough.
        let fraction = self.reciprocal.wrapping_mul(hash.into());
        let row = if cfg!(target_family = "wasm") {
            ((((fraction >> 32) + 1) * u64::from(self.base)) >> 32) as u32
        } else {
            ((u128::from(fraction) * u128::from(self.base)) >> 64) as u32
        };
        if self.row_length == 1 {
            return row;
        }
        row * self.row_length + ((u64::from(fmix32(hash)) * u64::from(self.row_length)) >> 32) as u32
    }

    /// The steps from a hash to its slot, for showing them.
    pub fn arithmetic(&self, hash: u32) -> Arithmetic {
        let (base, row_length, slot) = (self.base, self.row_length, self.slot(hash));
        Arithmetic { hash, base, row: slot / row_length, row_length, mix: fmix32(hash), slot }
    }

    /// Whether this is `modulo` or `slots`.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The shards' names, in list order.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// What the hash is divided by. Under `modulo` it is the number of shards.
    pub fn base(&self) -> u32 {
        self.base
    }

    /// For each slot, the position of its owner in [`names`](Self::names).
    pub fn owners(&self) -> &[u16] {
        &self.owners
    }

    /// The slots of each shard.
    pub fn ranges(&self) -> Vec<SlotRanges> {
        let mut ranges = vec![SlotRanges::default(); self.names.len()];
        for (slot, &owner) in (0..).zip(&self.owners) {
            ranges[usize::from(owner)].push(slot);
        }
        ranges
    }

    /// The share of all hashes that each shard owns.
    pub fn shares(&self) -> Vec<f64> {
        self.ranges().iter().map(|ranges| f64::from(ranges.len()) / self.owners.len() as f64).collect()
    }
}

/// Says what the placement is in a few words, such as `modulo over a, b`.
impl std::fmt::Display for Placement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const NAMED: usize = 12;
        match self.kind {
            Kind::Modulo => f.write_str("modulo")?,
            Kind::Slots => write!(f, "slots (base {})", self.base)?,
        }
        write!(f, " over {}", self.names[..self.names.len().min(NAMED)].join(", "))?;
        if self.names.len() > NAMED {
            write!(f, " and {} more", self.names.len() - NAMED)?;
        }
        Ok(())
    }
}

impl std::fmt::Debug for Placement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Placement({self})")
    }
}

fn checked_count(names: &[String]) -> Result<u16, PlacementError> {
    match names.len() {
        count @ 1..=MAX_SHARDS => Ok(count as u16),
        count => Err(PlacementError::ShardCount(count)),
    }
}

/// MurmurHash3's 32-bit finaliser, which picks the slot within a row.
#[inline(always)]
pub(crate) fn fmix32(mut hash: u32) -> u32 {
    hash = (hash ^ hash >> 16).wrapping_mul(0x85EB_CA6B);
    hash = (hash ^ hash >> 13).wrapping_mul(0xC2B2_AE35);
    hash ^ hash >> 16
}
