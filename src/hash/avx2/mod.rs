//! Ids of any text, up to 32 bytes a step.

mod ascii;
mod block;
mod unicode;

pub(super) use ascii::{half_block, long};

use std::arch::x86_64::*;
use std::mem::transmute;

const BLOCK: usize = 32;

#[target_feature(enable = "avx2,bmi2,popcnt")]
pub(super) fn text(id: &str) -> u32 {
    let Some((bytes, recipe)) = block::load(id.as_bytes()) else { return other_text(id) };
    ascii::block(bytes, recipe).unwrap_or_else(|| unicode::block(bytes, id.len()).0)
}

#[target_feature(enable = "avx2,bmi2,popcnt")]
pub(super) fn utf8(id: &[u8]) -> Option<u32> {
    block::load(id).map_or_else(|| long(id), |(bytes, recipe)| ascii::block(bytes, recipe)).or_else(|| other_utf8(id))
}

// These two are out of line, so that the usual id needs no stack frame.
#[inline(never)]
#[target_feature(enable = "avx2,bmi2,popcnt")]
fn other_text(id: &str) -> u32 {
    long(id.as_bytes()).unwrap_or_else(|| unicode::any_length(id))
}

#[inline(never)]
#[target_feature(enable = "avx2,bmi2,popcnt")]
fn other_utf8(id: &[u8]) -> Option<u32> {
    str::from_utf8(id).ok().map(|id| text(id))
}

#[inline(always)]
fn load(block: &[u8; BLOCK]) -> __m256i {
    // SAFETY: both types are 32 bytes, and every bit pattern is valid in each.
    unsafe { transmute(*block) }
}

#[inline(always)]
fn load_lanes(lanes: &[u32; 8]) -> __m256i {
    // SAFETY: both types are 32 bytes, and every bit pattern is valid in each.
    unsafe { transmute(*lanes) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn times(lanes: __m256i, factor: u32) -> __m256i {
    _mm256_mullo_epi32(lanes, _mm256_set1_epi32(factor as i32))
}

#[inline]
#[target_feature(enable = "avx2")]
fn sum(lanes: __m256i) -> u32 {
    let four = _mm_add_epi32(_mm256_castsi256_si128(lanes), _mm256_extracti128_si256::<1>(lanes));
    let two = _mm_add_epi32(four, _mm_shuffle_epi32::<0b1110>(four));
    _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_shuffle_epi32::<0b01>(two))) as u32
}
