//! Key names, kept compactly and up to a bound.

/// All shards' lists together may take this much memory.
const MAX_BYTES: usize = 16 * 1024 * 1024;

/// Each shard's keys, or nothing at all once they have outgrown the bound.
#[derive(Debug, Clone, Default)]
pub(crate) struct KeyLists {
    /// The keys end to end, and each one's length.
    shards: Vec<(Vec<u8>, Vec<u32>)>,
    bytes: usize,
}

impl KeyLists {
    pub fn new(shards: usize) -> Self {
        Self { shards: vec![Default::default(); shards], bytes: 0 }
    }

    pub fn push(&mut self, shard: usize, key: &[u8]) {
        self.bytes += key.len() + size_of::<u32>();
        if self.bytes > MAX_BYTES {
            self.shards = Vec::new();
        } else if let Some((text, lengths)) = self.shards.get_mut(shard) {
            text.extend_from_slice(key);
            lengths.push(key.len() as u32);
        }
    }

    /// Every key pushed for the shard, if they were all kept.
    pub fn of(&self, shard: usize) -> Option<impl ExactSizeIterator<Item = &[u8]>> {
        let (text, lengths) = self.shards.get(shard)?;
        let mut rest = text.as_slice();
        Some(lengths.iter().map(move |&length| rest.split_off(..length as usize).unwrap_or_default()))
    }
}
