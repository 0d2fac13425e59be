//! ASCII ids in WebAssembly, 16 bytes a step. Each lane hashes its own four bytes of every block.

use super::{POWERS, append};
use std::arch::wasm32::*;

#[inline(always)]
fn load(block: &[u8; 16]) -> v128 {
    // SAFETY: both types are 16 bytes, and every bit pattern is valid in each.
    unsafe { std::mem::transmute(*block) }
}

#[inline(always)]
fn append_block(lanes: v128, units: usize, block: v128) -> v128 {
    let firsts = v128_and(block, u16x8_splat(0xFF));
    let pairs = i16x8_add(i16x8_mul(firsts, u16x8_splat(POWERS[1] as u16)), u16x8_shr(block, 8));
    let fours = i32x4_dot_i16x8(pairs, u32x4_splat(1 << 16 | POWERS[2]));
    i32x4_add(i32x4_mul(lanes, u32x4_splat(POWERS[units])), fours)
}

/// More than 16 bytes.
#[inline(always)]
pub(super) fn long(bytes: &[u8]) -> Option<u32> {
    let (blocks, rest) = bytes[..bytes.len() - 1].as_chunks();
    let last = load(bytes.last_chunk()?);
    let (mut lanes, mut seen) = (u32x4_splat(0), last);
    for block in blocks {
        seen = v128_or(seen, load(block));
        lanes = append_block(lanes, 16, load(block));
    }
    let rest = rest.len() + 1;
    let from_end = u8x16(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
    lanes = append_block(lanes, rest, v128_and(last, i8x16_lt(from_end, u8x16_splat(rest as u8))));
    let front = append(u32x4_extract_lane::<0>(lanes), 4, u32x4_extract_lane::<1>(lanes));
    let back = append(u32x4_extract_lane::<2>(lanes), 4, u32x4_extract_lane::<3>(lanes));
    (u8x16_bitmask(seen) == 0).then(|| append(front, 8, back))
}
