//! ASCII ids, 32 bytes a step. Each lane hashes its own four bytes of every block, and the lanes are joined at the end.

use super::POWERS;
use std::arch::x86_64::*;
use std::mem::transmute;

/// A window of this, `n` bytes in, masks all but the last `n` of 32 bytes.
static RAMP: [u8; 64] = {
    let mut ramp = [0; 64];
    ramp.split_at_mut(32).1.copy_from_slice(&[0xFF; 32]);
    ramp
};

#[inline(always)]
fn load(block: &[u8; 32]) -> __m256i {
    // SAFETY: both types are 32 bytes, and every bit pattern is valid in each.
    unsafe { transmute(*block) }
}

#[inline(always)]
fn load_half(block: &[u8; 16]) -> __m128i {
    // SAFETY: both types are 16 bytes, and every bit pattern is valid in each.
    unsafe { transmute(*block) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn hash_fours(block: __m256i) -> __m256i {
    let pairs = _mm256_maddubs_epi16(_mm256_set1_epi16(1 << 8 | POWERS[1] as i16), block);
    _mm256_madd_epi16(pairs, _mm256_set1_epi32(1 << 16 | POWERS[2] as i32))
}

#[inline]
#[target_feature(enable = "avx2")]
fn times(lanes: __m256i, factor: u32) -> __m256i {
    _mm256_mullo_epi32(lanes, _mm256_set1_epi32(factor as i32))
}

/// More than 16 bytes.
#[target_feature(enable = "avx2")]
pub(super) fn long(bytes: &[u8]) -> Option<u32> {
    let weight = |units: usize| POWERS[units] as i32;
    let four_weights = _mm_setr_epi32(weight(12), weight(8), weight(4), 1);
    let (seen, front, back, back_units);
    if bytes.len() <= 32 {
        back_units = bytes.len() - 16;
        let mask = load_half(RAMP[16 + back_units..].first_chunk()?);
        seen = _mm256_set_m128i(_mm_and_si128(load_half(bytes.last_chunk()?), mask), load_half(bytes.first_chunk()?));
        let lanes = hash_fours(seen);
        (front, back) = (_mm256_castsi256_si128(lanes), _mm256_extracti128_si256::<1>(lanes));
    } else {
        let first = load(bytes.first_chunk()?);
        let last = load(bytes.last_chunk()?);
        let (middle, rest) = bytes[32..bytes.len() - 1].as_chunks();
        let (mut lanes, mut union) = (hash_fours(first), _mm256_or_si256(first, last));
        for block in middle {
            union = _mm256_or_si256(union, load(block));
            lanes = _mm256_add_epi32(times(lanes, POWERS[32]), hash_fours(load(block)));
        }
        let rest = rest.len() + 1;
        let unread = _mm256_and_si256(last, load(RAMP[rest..].first_chunk()?));
        lanes = _mm256_add_epi32(times(lanes, POWERS[rest]), hash_fours(unread));
        (seen, front, back, back_units) =
            (union, _mm256_castsi256_si128(lanes), _mm256_extracti128_si256::<1>(lanes), 16);
    }
    let four = _mm_add_epi32(_mm_mullo_epi32(front, _mm_set1_epi32(weight(back_units))), back);
    let four = _mm_mullo_epi32(four, four_weights);
    let two = _mm_add_epi32(four, _mm_shuffle_epi32::<0b1110>(four));
    let one = _mm_add_epi32(two, _mm_shuffle_epi32::<0b01>(two));
    (_mm256_movemask_epi8(seen) == 0).then(|| _mm_cvtsi128_si32(one) as u32)
}
