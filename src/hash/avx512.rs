//! Ids of any text. Masked loads take any length up to a block with no loop.

use super::x86::UNPAD;
use super::{POWERS, SEED, append, avx2};
use std::arch::x86_64::*;

/// The factor of each of 16 lanes, where each stands for `units` units and the last `padding` units are zeros.
const fn weights(units: usize, padding: usize) -> __m512i {
    let mut weights = [0; 16];
    let mut lane = 0;
    while lane < 16 {
        weights[lane] = POWERS[units * (15 - lane)].wrapping_mul(UNPAD[padding]);
        lane += 1;
    }
    // SAFETY: both types are 64 bytes, and every bit pattern is valid in each.
    unsafe { std::mem::transmute::<[u32; 16], __m512i>(weights) }
}

const WEIGHTS_OF_PAIRS: __m512i = weights(2, 0);

/// For each length of an ASCII id, the factors of its lanes of four bytes.
static WEIGHTS_BY_LENGTH: [__m512i; 65] = {
    let mut table = [weights(4, 64); 65];
    let mut length = 1;
    while length < table.len() {
        table[length] = weights(4, 64 - length);
        length += 1;
    }
    table
};

/// The first 64 bytes, with zeros past the end.
#[inline]
#[target_feature(enable = "avx512vbmi2,avx512vl,bmi2,popcnt")]
fn load(bytes: &[u8]) -> __m512i {
    // SAFETY: the mask selects only bytes of the slice, and the processor reads no others.
    unsafe { _mm512_maskz_loadu_epi8(_bzhi_u64(u64::MAX, bytes.len().min(64) as u32), bytes.as_ptr().cast()) }
}

#[inline]
#[target_feature(enable = "avx512vbmi2,avx512vl,bmi2,popcnt")]
fn join(lanes: __m512i, weights: __m512i) -> u32 {
    _mm512_reduce_add_epi32(_mm512_mullo_epi32(lanes, weights)) as u32
}

#[inline]
#[target_feature(enable = "avx512vbmi2,avx512vl,bmi2,popcnt")]
fn hash_fours(block: __m512i) -> __m512i {
    let pairs = _mm512_maddubs_epi16(_mm512_set1_epi16(1 << 8 | POWERS[1] as i16), block);
    _mm512_madd_epi16(pairs, _mm512_set1_epi32(1 << 16 | POWERS[2] as i32))
}

#[target_feature(enable = "avx512vbmi2,avx512vl,bmi2,popcnt")]
pub(super) fn text(id: &str) -> u32 {
    one_block(id.as_bytes()).unwrap_or_else(|| other_text(id))
}

#[target_feature(enable = "avx512vbmi2,avx512vl,bmi2,popcnt")]
pub(super) fn utf8(id: &[u8]) -> Option<u32> {
    one_block(id).or_else(|| other_utf8(id))
}

// These two are out of line, so that the usual id needs no stack frame.
#[inline(never)]
#[target_feature(enable = "avx512vbmi2,avx512vl,bmi2,popcnt")]
fn other_text(id: &str) -> u32 {
    many_blocks(id.as_bytes()).unwrap_or_else(|| unicode(id))
}

#[inline(never)]
#[target_feature(enable = "avx512vbmi2,avx512vl,bmi2,popcnt")]
fn other_utf8(id: &[u8]) -> Option<u32> {
    many_blocks(id).or_else(|| str::from_utf8(id).ok().map(|id| unicode(id)))
}

/// Gives `None` for anything but ASCII of up to 64 bytes.
#[inline]
#[target_feature(enable = "avx512vbmi2,avx512vl,bmi2,popcnt")]
fn one_block(bytes: &[u8]) -> Option<u32> {
    if bytes.len() <= 16 {
        return quarter_block(bytes, _mm512_castsi512_si128(WEIGHTS_BY_LENGTH[bytes.len()]));
    }
    let weights = WEIGHTS_BY_LENGTH.get(bytes.len())?;
    let block = load(bytes);
    (_mm512_movepi8_mask(block) == 0).then(|| join(hash_fours(block), *weights))
}

/// Up to 16 bytes, which most ids are. Adding up four lanes takes a third less time than adding up sixteen.
#[inline]
#[target_feature(enable = "avx512vbmi2,avx512vl,bmi2,popcnt")]
fn quarter_block(bytes: &[u8], weights: __m128i) -> Option<u32> {
    // SAFETY: the mask selects only bytes of the slice, and the processor reads no others.
    let block = unsafe { _mm_maskz_loadu_epi8(_bzhi_u32(u32::MAX, bytes.len() as u32) as u16, bytes.as_ptr().cast()) };
    let pairs = _mm_maddubs_epi16(_mm_set1_epi16(1 << 8 | POWERS[1] as i16), block);
    let four = _mm_mullo_epi32(_mm_madd_epi16(pairs, _mm_set1_epi32(1 << 16 | POWERS[2] as i32)), weights);
    let two = _mm_cvtsi128_si64(_mm_add_epi32(four, _mm_shuffle_epi32::<0b1110>(four))) as u64;
    (_mm_movemask_epi8(block) == 0).then(|| (two as u32).wrapping_add((two >> 32) as u32))
}

/// Gives `None` for anything but longer ASCII.
#[inline]
#[target_feature(enable = "avx512vbmi2,avx512vl,bmi2,popcnt")]
fn many_blocks(bytes: &[u8]) -> Option<u32> {
    if bytes.len() > 64 { avx2::long(bytes) } else { None }
}

#[inline]
#[target_feature(enable = "avx512vbmi2,avx512vl,bmi2,popcnt")]
fn unicode(mut id: &str) -> u32 {
    let mut hash = 0;
    while id.len() > 32 {
        let (piece, rest) = id.split_at(id.floor_char_boundary(32));
        (hash, id) = (append_piece(hash, piece), rest);
    }
    append_piece(hash, id)
}

/// Takes up to 32 bytes. Each is decoded as if a character began there, and the units of those that do are kept.
#[inline]
#[target_feature(enable = "avx512vbmi2,avx512vl,bmi2,popcnt")]
fn append_piece(hash: u32, piece: &str) -> u32 {
    let all = |value: u16| _mm512_set1_epi16(value as i16);
    let bits = |lanes, mask| _mm512_and_si512(lanes, all(mask));
    let bytes = _mm512_cvtepu8_epi16(_mm512_castsi512_si256(load(piece.as_bytes())));
    let at_least = |byte| _mm512_cmpge_epu16_mask(bytes, all(byte));

    let payloads = bits(bytes, 0x3F);
    let two_on = _mm512_alignr_epi32::<1>(payloads, payloads);
    let one_on = _mm512_shrdi_epi32::<16>(payloads, two_on);
    let of_two = _mm512_or_si512(_mm512_slli_epi16::<6>(bits(bytes, 0x1F)), one_on);
    let of_three = _mm512_or_si512(_mm512_slli_epi16::<6>(of_two), two_on);
    let mut units = _mm512_mask_mov_epi16(bytes, at_least(0xC0), of_two);
    units = _mm512_mask_mov_epi16(units, at_least(0xE0), of_three);
    let mut kept = _mm512_cmpneq_epi16_mask(bits(bytes, 0xC0), all(0x80));

    // A character of four bytes has its high surrogate in its first lane, and its low one in its second.
    let highs = at_least(0xF0);
    if highs != 0 {
        units = _mm512_mask_add_epi16(units, highs, _mm512_srli_epi16::<4>(of_three), all(0xD7C0));
        units = _mm512_mask_add_epi16(units, highs << 1, bits(of_three, 0x3FF), all(0xDC00));
        kept |= highs << 1;
    }

    let units = _mm512_maskz_compress_epi16(kept, units);
    let firsts = _mm512_and_si512(units, _mm512_set1_epi32(0xFFFF));
    let pairs =
        _mm512_add_epi32(_mm512_mullo_epi32(firsts, _mm512_set1_epi32(SEED as i32)), _mm512_srli_epi32::<16>(units));
    let count = _bzhi_u32(kept, piece.len() as u32).count_ones() as usize;
    append(hash, count, join(pairs, WEIGHTS_OF_PAIRS).wrapping_mul(UNPAD[32 - count]))
}
