//! Chooses the widest path that the processor has.

use super::{SEED, avx2, avx512, powers_of};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// The inverse of 131 in wrapping arithmetic.
const INVERSE: u32 = 0xC948_4E2B;
const _: () = assert!(INVERSE.wrapping_mul(SEED) == 1);

/// A block that is not full ends in zeros. `UNPAD[n]` is the factor that takes `n` of them off its hash.
pub(super) static UNPAD: [u32; 65] = powers_of(INVERSE);

const AVX2: u8 = 1;
const AVX512: u8 = 2;

/// One load, where a `LazyLock` would take two. It is 0 until the first id has taken the portable path.
static WIDEST: AtomicU8 = AtomicU8::new(0);

pub(super) fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") && is_x86_feature_detected!("popcnt")
}

/// Asking for VBMI2 also leaves out the early processors whose clock slows down for AVX-512.
pub(super) fn has_avx512() -> bool {
    has_avx2() && is_x86_feature_detected!("avx512vbmi2") && is_x86_feature_detected!("avx512vl")
}

#[inline(always)]
pub(super) fn text(id: &str) -> u32 {
    match WIDEST.load(Relaxed) {
        // SAFETY: the processor has the features that it needs.
        AVX2 => unsafe { avx2::half_block(id.as_bytes()).unwrap_or_else(|| avx2::text(id)) },
        // SAFETY: the processor has the features that it needs.
        AVX512 => unsafe { avx512::text(id) },
        _ => detect_after(super::portable_text, id),
    }
}

#[inline(always)]
pub(super) fn utf8(id: &[u8]) -> Option<u32> {
    match WIDEST.load(Relaxed) {
        // SAFETY: the processor has the features that it needs.
        AVX2 => unsafe { avx2::half_block(id).or_else(|| avx2::utf8(id)) },
        // SAFETY: the processor has the features that it needs.
        AVX512 => unsafe { avx512::utf8(id) },
        _ => detect_after(super::portable_utf8, id),
    }
}

/// Inlining the portable path would crowd the caller's loop, and slow the wider ones down.
#[cold]
#[inline(never)]
fn detect_after<Id, Hash>(portable: impl Fn(Id) -> Hash, id: Id) -> Hash {
    let hash = portable(id);
    if has_avx2() {
        WIDEST.store(if has_avx512() { AVX512 } else { AVX2 }, Relaxed);
    }
    hash
}
