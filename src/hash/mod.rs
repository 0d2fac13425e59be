//! BKDR, bit for bit as the Java router computes it.

mod words;

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
mod simd128;
#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(not(target_arch = "x86_64"))]
use self::{portable_text as text, portable_utf8 as utf8};
#[cfg(target_arch = "x86_64")]
use x86::{text, utf8};

const SEED: u32 = 131;
const SIGN_OFF: u32 = 0x7FFF_FFFF;

/// `POWERS[n]` is 131ⁿ: the factor that makes room in a hash for `n` more units.
const POWERS: [u32; 65] = powers_of(SEED);

const fn powers_of(base: u32) -> [u32; 65] {
    let mut powers = [1u32; 65];
    let mut n = 1;
    while n < powers.len() {
        powers[n] = powers[n - 1].wrapping_mul(base);
        n += 1;
    }
    powers
}

/// Hashes an id exactly as given: no trimming, case folding or normalisation.
///
/// ```
/// assert_eq!(shardwise::hash("user1"), 357031098);
/// assert_eq!(shardwise::hash("😀"), 7308599);
/// ```
#[inline]
pub fn hash(id: &str) -> u32 {
    text(id) & SIGN_OFF
}

/// Hashes an id given as bytes, or gives `None` if they are not UTF-8.
#[inline(always)]
pub fn hash_utf8(id: &[u8]) -> Option<u32> {
    utf8(id).map(|hash| hash & SIGN_OFF)
}

/// Hashes UTF-16 code units, lone surrogates included. This is the definition that the faster paths must equal.
pub fn hash_utf16(units: impl IntoIterator<Item = u16>) -> u32 {
    units.into_iter().fold(0, |hash, unit| append(hash, 1, unit.into())) & SIGN_OFF
}

/// The hash of a text, followed by `units` more whose own hash is `tail`.
#[inline(always)]
fn append(hash: u32, units: usize, tail: u32) -> u32 {
    hash.wrapping_mul(POWERS[units]).wrapping_add(tail)
}

#[inline]
fn portable_text(id: &str) -> u32 {
    ascii(id.as_bytes()).unwrap_or_else(|| unicode(id))
}

#[inline(always)]
fn portable_utf8(id: &[u8]) -> Option<u32> {
    match ascii(id) {
        None => str::from_utf8(id).ok().map(unicode),
        hash => hash,
    }
}

/// In ASCII each byte is one unit, so many can be taken in a step. Gives `None` for any other text.
#[inline(always)]
fn ascii(bytes: &[u8]) -> Option<u32> {
    if bytes.len() <= 16 {
        return words::short(bytes);
    }
    #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
    return simd128::long(bytes);
    #[cfg(not(all(target_arch = "wasm32", target_feature = "simd128")))]
    words::long(bytes)
}

fn unicode(id: &str) -> u32 {
    id.chars().fold(0, |hash, character| match u32::from(character) {
        unit @ ..0x1_0000 => append(hash, 1, unit),
        point => append(hash, 2, (0xD7C0 + (point >> 10)) * SEED + (0xDC00 | (point & 0x3FF))),
    })
}

#[cfg(test)]
mod tests;
