//! ASCII ids, eight bytes a step, on any processor.

use super::{POWERS, append};

const HIGH_BITS: u64 = 0x8080_8080_8080_8080;

/// Hashes eight bytes by joining neighbours: bytes into pairs, pairs into fours, fours into one.
#[inline(always)]
fn hash_word(word: u64) -> u32 {
    const BYTES: u64 = 0x00FF_00FF_00FF_00FF;
    const PAIRS: u64 = 0x0000_FFFF_0000_FFFF;
    let pairs = (word & BYTES) * u64::from(POWERS[1]) + (word >> 8 & BYTES);
    let fours = (pairs & PAIRS) * u64::from(POWERS[2]) + (pairs >> 16 & PAIRS);
    append(fours as u32, 4, (fours >> 32) as u32)
}

/// Zeroes all but the last `count` bytes, 1 to 8. Leading zeros leave a hash as it is.
#[inline(always)]
fn keep_last(word: u64, count: usize) -> u64 {
    word & (u64::MAX << (64 - 8 * count))
}

/// Up to 16 bytes, read as two overlapping halves so that there is no loop.
#[inline(always)]
pub(super) fn short(bytes: &[u8]) -> Option<u32> {
    let length = bytes.len();
    if length > 8 {
        let first = u64::from_le_bytes(*bytes.first_chunk()?);
        let last = u64::from_le_bytes(*bytes.last_chunk()?);
        let rest = length - 8;
        return ((first | last) & HIGH_BITS == 0)
            .then(|| append(hash_word(first), rest, hash_word(keep_last(last, rest))));
    }
    let word = match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(&first), Some(&last)) => {
            u64::from(u32::from_le_bytes(first)) << (64 - 8 * length) | u64::from(u32::from_le_bytes(last)) << 32
        }
        _ => bytes.iter().fold(0, |word, &byte| word >> 8 | u64::from(byte) << 56),
    };
    (word & HIGH_BITS == 0).then(|| hash_word(word))
}

/// More than 16 bytes.
#[cfg(not(all(target_arch = "wasm32", target_feature = "simd128")))]
pub(super) fn long(bytes: &[u8]) -> Option<u32> {
    let (words, _) = bytes[..bytes.len() - 1].as_chunks();
    let last = u64::from_le_bytes(*bytes.last_chunk()?);
    let (mut hash, mut seen) = (0, last);
    for &word in words {
        let word = u64::from_le_bytes(word);
        seen |= word;
        hash = append(hash, 8, hash_word(word));
    }
    let rest = bytes.len() - 8 * words.len();
    (seen & HIGH_BITS == 0).then(|| append(hash, rest, hash_word(keep_last(last, rest))))
}
