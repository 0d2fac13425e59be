//! ASCII ids. Each lane hashes four bytes, and the lanes are joined at the end. Any other text gives `None`.

use super::block::{RECIPES, Recipe, WORD};
use super::{BLOCK, load, load_lanes, sum, times};
use crate::hash::POWERS;
use std::arch::x86_64::*;

const PAIR: i16 = 1 << 8 | POWERS[1] as i16;
const FOUR: i32 = 1 << 16 | POWERS[2] as i32;
const WEIGHTS: [u32; 8] = [POWERS[28], POWERS[24], POWERS[20], POWERS[16], POWERS[12], POWERS[8], POWERS[4], 1];

/// A window of this, `n` bytes in, masks all but the last `n` of 32 bytes.
static RAMP: [u8; 64] = {
    let mut ramp = [0; 64];
    ramp.split_at_mut(32).1.copy_from_slice(&[0xFF; 32]);
    ramp
};

#[inline]
#[target_feature(enable = "avx2")]
fn hash_fours(block: __m256i) -> __m256i {
    _mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_set1_epi16(PAIR), block), _mm256_set1_epi32(FOUR))
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn block(bytes: __m256i, recipe: &Recipe) -> Option<u32> {
    (_mm256_movemask_epi8(bytes) == 0).then(|| sum(_mm256_mullo_epi32(hash_fours(bytes), load_lanes(&recipe.weights))))
}

/// The lower half of `block::load` and of [`block`], for 4 to 16 bytes. A function with AVX2 intrinsics cannot be inlined
/// in a caller that was compiled without them, and for so short an id the call is a large part of the time.
///
/// # Safety
/// The processor must have AVX2.
#[inline(always)]
pub(in crate::hash) unsafe fn half_block(bytes: &[u8]) -> Option<u32> {
    // Asking this first spares most other text a branch on its length, which the processor could not predict.
    if bytes.len() < WORD || !bytes[bytes.len() - 1].is_ascii() {
        return None;
    }
    let recipe = RECIPES[..=BLOCK / 2 - WORD].get(bytes.len() - WORD)?;
    let (hash, high_bits): (u32, u32);
    // SAFETY: it reads the recipe, the words of the slice that the mask selects, and the slice's last four bytes.
    unsafe {
        std::arch::asm!(
            "vmovdqa {control}, [{recipe}]",
            "vpbroadcastd {other}, dword ptr [{start} + {length} - 4]",
            "vpmaskmovd {lanes}, {control}, [{start}]",
            "vpsrlvd {other}, {other}, {control}",
            "vpor {lanes}, {lanes}, {other}",
            "vpmovmskb {high_bits:e}, {lanes}",
            "vpmaddubsw {lanes}, {pair}, {lanes}",
            "vpmaddwd {lanes}, {lanes}, {four}",
            "vpmulld {lanes}, {lanes}, [{recipe} + {weights}]",
            "vpshufd {other}, {lanes}, 0xE",
            "vpaddd {lanes}, {lanes}, {other}",
            "vpshufd {other}, {lanes}, 0x1",
            "vpaddd {lanes}, {lanes}, {other}",
            "vmovd {hash:e}, {lanes}",
            start = in(reg) bytes.as_ptr(),
            length = in(reg) bytes.len(),
            recipe = in(reg) recipe,
            weights = const std::mem::offset_of!(Recipe, weights),
            pair = in(xmm_reg) _mm_set1_epi16(PAIR),
            four = in(xmm_reg) _mm_set1_epi32(FOUR),
            control = out(xmm_reg) _,
            lanes = out(xmm_reg) _,
            other = out(xmm_reg) _,
            high_bits = out(reg) high_bits,
            hash = lateout(reg) hash,
            options(readonly, nostack, preserves_flags),
        );
    }
    (high_bits == 0).then_some(hash)
}

/// More than 32 bytes.
#[inline]
#[target_feature(enable = "avx2")]
pub(in crate::hash) fn long(bytes: &[u8]) -> Option<u32> {
    let (first, last) = (load(bytes.first_chunk()?), load(bytes.last_chunk()?));
    let (middle, rest) = bytes.get(BLOCK..bytes.len() - 1)?.as_chunks();
    let (mut lanes, mut seen) = (hash_fours(first), _mm256_or_si256(first, last));
    for block in middle {
        seen = _mm256_or_si256(seen, load(block));
        lanes = _mm256_add_epi32(times(lanes, POWERS[BLOCK]), hash_fours(load(block)));
    }
    let rest = rest.len() + 1;
    let unread = _mm256_and_si256(last, load(RAMP[rest..].first_chunk()?));
    lanes = _mm256_add_epi32(times(lanes, POWERS[rest]), hash_fours(unread));
    (_mm256_movemask_epi8(seen) == 0).then(|| sum(_mm256_mullo_epi32(lanes, load_lanes(&WEIGHTS))))
}
