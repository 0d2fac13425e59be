//! Loads an id of 4 to 32 bytes, with no branch on its length and without reading past its end.

use super::{BLOCK, load_lanes};
use crate::hash::POWERS;
use crate::hash::x86::UNPAD;
use std::arch::x86_64::*;

pub(super) const WORD: usize = 4;

/// What depends on an id's length.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Recipe {
    /// A lane with its top bit set loads its word of the id. Each lane also gets the id's last four bytes, shifted down
    /// by this many bits, which leaves nothing in any lane but the one where the id ends.
    control: [u32; 8],
    /// The factor of each lane's hash, if the id is ASCII.
    pub weights: [u32; 8],
}

/// From the length of one word on.
pub(super) static RECIPES: [Recipe; BLOCK - WORD + 1] = {
    let mut recipes = [Recipe { control: [u32::BITS; 8], weights: [0; 8] }; _];
    let mut length = WORD;
    while length <= BLOCK {
        let (recipe, mut lane) = (&mut recipes[length - WORD], 0);
        while WORD * (lane + 1) < length {
            (recipe.control[lane], recipe.weights[lane]) = (u32::MAX, POWERS[length - WORD * (lane + 1)]);
            lane += 1;
        }
        let padding = WORD * (lane + 1) - length;
        (recipe.control[lane], recipe.weights[lane]) = (8 * padding as u32, UNPAD[padding]);
        length += 1;
    }
    recipes
};

/// The bytes followed by zeros, or `None` for another length.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn load(bytes: &[u8]) -> Option<(__m256i, &'static Recipe)> {
    let recipe = RECIPES.get(bytes.len().wrapping_sub(WORD))?;
    let last = _mm256_set1_epi32(i32::from_le_bytes(bytes[bytes.len() - WORD..].try_into().ok()?));
    let control = load_lanes(&recipe.control);
    // SAFETY: the mask selects only words of the slice, and the processor reads no others.
    let words = unsafe { _mm256_maskload_epi32(bytes.as_ptr().cast(), control) };
    Some((_mm256_or_si256(words, _mm256_srlv_epi32(last, control)), recipe))
}
