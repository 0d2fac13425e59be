//! The position of each CR and LF in a chunk.

#[cfg(not(any(target_arch = "x86_64", all(target_arch = "wasm32", target_feature = "simd128"))))]
#[inline(always)]
pub(super) fn find(chunk: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr2_iter(b'\n', b'\r', chunk)
}

/// memchr starts a new search for each line, which costs more than hashing it. This looks at each byte once.
#[cfg(any(target_arch = "x86_64", all(target_arch = "wasm32", target_feature = "simd128")))]
#[inline(always)]
pub(super) fn find(chunk: &[u8]) -> impl Iterator<Item = usize> {
    let ends_in_block = |block: &[u8; 64]| {
        let parts = block.as_chunks().0;
        ends_in(parts[0]) | ends_in(parts[1]) << 16 | ends_in(parts[2]) << 32 | ends_in(parts[3]) << 48
    };
    let (blocks, rest) = chunk.as_chunks();
    let mut last = [0; 64];
    last[..rest.len()].copy_from_slice(rest);
    let (mut blocks_read, mut ends) = (0, 0u64);
    std::iter::from_fn(move || {
        while ends == 0 {
            if blocks_read > blocks.len() {
                return None;
            }
            ends = ends_in_block(blocks.get(blocks_read).unwrap_or(&last));
            blocks_read += 1;
        }
        let position = 64 * (blocks_read - 1) + ends.trailing_zeros() as usize;
        ends &= ends - 1;
        Some(position)
    })
}

/// A bit for each byte that ends a line.
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
#[inline(always)]
fn ends_in(part: [u8; 16]) -> u64 {
    use std::arch::wasm32::*;
    // SAFETY: both types are 16 bytes, and every bit pattern is valid in each.
    let part: v128 = unsafe { std::mem::transmute(part) };
    u8x16_bitmask(v128_or(u8x16_eq(part, u8x16_splat(b'\n')), u8x16_eq(part, u8x16_splat(b'\r')))).into()
}

/// A bit for each byte that ends a line.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn ends_in(part: [u8; 16]) -> u64 {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 processor has SSE2, and the load reads the 16 bytes of the array.
    unsafe {
        let is = |byte: u8| _mm_cmpeq_epi8(_mm_loadu_si128(part.as_ptr().cast()), _mm_set1_epi8(byte as i8));
        (_mm_movemask_epi8(_mm_or_si128(is(b'\n'), is(b'\r'))) as u16).into()
    }
}
