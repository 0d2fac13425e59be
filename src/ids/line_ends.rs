//! The position of each CR and LF in a chunk.

#[cfg(not(all(target_arch = "wasm32", target_feature = "simd128")))]
#[inline(always)]
pub(super) fn find(chunk: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr2_iter(b'\n', b'\r', chunk)
}

/// memchr starts a new search for each line, which in WebAssembly costs more than hashing it. This looks at each byte once.
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
#[inline(always)]
pub(super) fn find(chunk: &[u8]) -> impl Iterator<Item = usize> {
    use std::arch::wasm32::*;

    let ends_in = |block: &[u8; 64]| {
        // SAFETY: both types are 64 bytes, and every bit pattern is valid in each.
        let [a, b, c, d] = unsafe { std::mem::transmute::<[u8; 64], [v128; 4]>(*block) };
        let bits = |part| {
            u64::from(u8x16_bitmask(v128_or(u8x16_eq(part, u8x16_splat(b'\n')), u8x16_eq(part, u8x16_splat(b'\r')))))
        };
        bits(a) | bits(b) << 16 | bits(c) << 32 | bits(d) << 48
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
            ends = ends_in(blocks.get(blocks_read).unwrap_or(&last));
            blocks_read += 1;
        }
        let position = 64 * (blocks_read - 1) + ends.trailing_zeros() as usize;
        ends &= ends - 1;
        Some(position)
    })
}
