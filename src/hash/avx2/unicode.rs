//! Any text. Each byte is decoded as if a UTF-16 unit ended there, and a table weighs those at which one does.

use super::{BLOCK, load_lanes, sum, times};
use crate::hash::{POWERS, append};
use std::arch::x86_64::*;

#[repr(align(32))]
struct Weights([[u32; 8]; 256]);

/// For each set of the eight bytes at which units end, the factor of each byte.
static WEIGHTS: Weights = {
    let mut weights = [[0; 8]; 256];
    let mut cell = 0;
    while cell < 8 * weights.len() {
        let (ends, byte) = (cell / 8, cell % 8);
        weights[ends][byte] = (ends >> byte) as u32 % 2 * POWERS[(ends >> byte >> 1).count_ones() as usize];
        cell += 1;
    }
    Weights(weights)
};

#[inline]
#[target_feature(enable = "avx2,bmi2,popcnt")]
pub(super) fn any_length(mut id: &str) -> u32 {
    let mut hash = 0;
    loop {
        let (piece, rest) = id.split_at(id.floor_char_boundary(BLOCK));
        let Some((bytes, _)) = super::block::load(piece.as_bytes()) else {
            return piece.encode_utf16().fold(hash, |hash, unit| append(hash, 1, unit.into()));
        };
        let (tail, units) = block(bytes, piece.len());
        (hash, id) = (append(hash, units, tail), rest);
    }
}

/// The hash of `length` bytes that are followed by zeros, and their number of units.
#[inline]
#[target_feature(enable = "avx2,bmi2,popcnt")]
pub(super) fn block(bytes: __m256i, length: usize) -> (u32, usize) {
    let all = |byte: u8| _mm256_set1_epi8(byte as i8);
    let bits = |lanes| _mm256_movemask_epi8(lanes) as u32;
    let zero = _mm256_setzero_si256();
    let before = _mm256_permute2x128_si256::<0x08>(bytes, bytes);
    let (one_back, two_back) = (_mm256_alignr_epi8::<15>(bytes, before), _mm256_alignr_epi8::<14>(bytes, before));

    // A unit has six bits from its last byte, six from the one before, and four from a lead byte before that.
    let low = _mm256_and_si256(bytes, all(0x7F));
    let middle = _mm256_and_si256(_mm256_and_si256(one_back, all(0x3F)), _mm256_cmpgt_epi8(zero, bytes));
    let high = _mm256_subs_epu8(two_back, all(0xE0));
    let join = |pairs, high| {
        _mm256_add_epi16(_mm256_maddubs_epi16(pairs, _mm256_set1_epi16(64 << 8 | 1)), _mm256_slli_epi16::<12>(high))
    };
    // Unpacking works within each half, so these hold bytes 0 to 7 and 16 to 23, and the other sixteen.
    let mut even = join(_mm256_unpacklo_epi8(low, middle), _mm256_unpacklo_epi8(high, zero));
    let mut odd = join(_mm256_unpackhi_epi8(low, middle), _mm256_unpackhi_epi8(high, zero));
    let continuations = bits(_mm256_cmpgt_epi8(all(0xC0), bytes));
    let mut ends = !(continuations >> 1);

    // A character of four bytes has its high surrogate at its third byte, and its low one at its fourth.
    let thirds = _mm256_cmpgt_epi8(high, all(0x0F));
    if bits(thirds) != 0 {
        let fourths = _mm256_alignr_epi8::<15>(thirds, _mm256_permute2x128_si256::<0x08>(thirds, thirds));
        let split = |units, thirds, fourths| {
            let first = _mm256_add_epi16(_mm256_srli_epi16::<4>(units), _mm256_set1_epi16(0xD7C0_u16 as i16));
            let second = _mm256_or_si256(units, _mm256_set1_epi16(0xDC00_u16 as i16));
            _mm256_blendv_epi8(_mm256_blendv_epi8(units, first, thirds), second, fourths)
        };
        even = split(even, _mm256_unpacklo_epi8(thirds, thirds), _mm256_unpacklo_epi8(fourths, fourths));
        odd = split(odd, _mm256_unpackhi_epi8(thirds, thirds), _mm256_unpackhi_epi8(fourths, fourths));
        ends |= bits(thirds);
    }

    let ends = _bzhi_u32(ends, length as u32);
    let (front, back) = (_mm256_castsi256_si128, _mm256_extracti128_si256::<1>);
    let weigh = |units, first_byte: u32| {
        let weights = load_lanes(&WEIGHTS.0[usize::from((ends >> first_byte) as u8)]);
        let weighed = _mm256_mullo_epi32(_mm256_cvtepu16_epi32(units), weights);
        times(weighed, POWERS[(ends >> first_byte >> 8).count_ones() as usize])
    };
    let first_half = _mm256_add_epi32(weigh(front(even), 0), weigh(front(odd), 8));
    let lanes = _mm256_add_epi32(first_half, _mm256_add_epi32(weigh(back(even), 16), weigh(back(odd), 24)));
    (sum(lanes), ends.count_ones() as usize)
}
