//! BKDR, bit for bit as the Java router computes it.

mod words;

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
mod simd128;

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
    #[cfg(target_arch = "x86_64")]
    if avx512::is_available() {
        // SAFETY: the processor has the features that it needs.
        return unsafe { avx512::text(id) } & SIGN_OFF;
    }
    narrow_text(id) & SIGN_OFF
}

/// Hashes an id given as bytes, or gives `None` if they are not UTF-8.
#[inline(always)]
pub fn hash_utf8(id: &[u8]) -> Option<u32> {
    #[cfg(target_arch = "x86_64")]
    if avx512::is_available() {
        // SAFETY: the processor has the features that it needs.
        return unsafe { avx512::utf8(id) }.map(|hash| hash & SIGN_OFF);
    }
    narrow_utf8(id).map(|hash| hash & SIGN_OFF)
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

// Where AVX-512 may be chosen, inlining these two would crowd the caller's loop and slow that path down.
#[cfg_attr(target_arch = "x86_64", inline(never))]
#[cfg_attr(not(target_arch = "x86_64"), inline)]
fn narrow_text(id: &str) -> u32 {
    #[cfg(target_arch = "x86_64")]
    avx512::detect();
    ascii(id.as_bytes()).unwrap_or_else(|| unicode(id))
}

#[cfg_attr(target_arch = "x86_64", inline(never))]
#[cfg_attr(not(target_arch = "x86_64"), inline(always))]
fn narrow_utf8(id: &[u8]) -> Option<u32> {
    #[cfg(target_arch = "x86_64")]
    avx512::detect();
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
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::long(bytes) };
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

/// A processor's widest path hides the narrower ones from the public API.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_narrower_ascii_paths_equal_the_definition() {
        let mut rng = fastrand::Rng::with_seed(1);
        for length in (1..200).flat_map(|length| [length; 20]) {
            let portable = if length <= 16 { words::short } else { words::long };
            for path in [portable, ascii] {
                let mut bytes: Vec<u8> = (0..length).map(|_| rng.u8(..128)).collect();
                let expected = hash_utf16(bytes.iter().map(|&byte| byte.into()));
                assert_eq!(path(&bytes).map(|hash| hash & SIGN_OFF), Some(expected));
                bytes[rng.usize(..length)] |= 0x80;
                assert_eq!(path(&bytes), None);
            }
        }
        assert_eq!(ascii(b""), Some(0));
    }

    #[test]
    fn both_unicode_paths_equal_the_definition_for_every_character() {
        let characters: Vec<char> = ('\0'..=char::MAX).collect();
        for id in characters.chunks(13).map(String::from_iter) {
            let expected = hash_utf16(id.encode_utf16());
            assert_eq!((unicode(&id) & SIGN_OFF, hash(&id)), (expected, expected), "{id:?}");
        }
    }
}
