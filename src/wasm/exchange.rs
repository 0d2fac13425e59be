//! Memory that JavaScript reads and writes in place. Passing an id as an argument would cost more than hashing it.

use crate::ids::{self, MAX_ID_BYTES};
use std::cell::UnsafeCell;
use wasm_bindgen::prelude::*;

/// Room for the longest id as UTF-16, or for one chunk of lines.
const INPUT_UNITS: usize = MAX_ID_BYTES;
/// Stands for the hash of an id that is too long. No hash has the top bit set.
const TOO_LONG: u32 = u32::MAX;

/// Aligned for any of JavaScript's typed arrays.
#[repr(align(16))]
struct Shared<T>(UnsafeCell<T>);

// SAFETY: the module runs on one thread.
unsafe impl<T> Sync for Shared<T> {}

static INPUT: Shared<[u16; INPUT_UNITS]> = Shared(UnsafeCell::new([0; INPUT_UNITS]));
/// An id and its line ending take two bytes at least, so this holds an index for each id in a chunk.
static OUTPUT: Shared<[u16; INPUT_UNITS]> = Shared(UnsafeCell::new([0; INPUT_UNITS]));

/// Where JavaScript writes an id or a chunk.
#[wasm_bindgen]
pub fn input_address() -> *mut u16 {
    INPUT.0.get().cast()
}

/// Where JavaScript reads shard indices.
#[wasm_bindgen]
pub fn output_address() -> *mut u16 {
    OUTPUT.0.get().cast()
}

/// The length of the input and of the output, in 16-bit units. It is also the limit of an id, in bytes.
#[wasm_bindgen]
pub fn exchange_units() -> usize {
    INPUT_UNITS
}

/// The hash of the id in the input: `length` bytes of ASCII, or if it is negative, that many UTF-16 units.
#[wasm_bindgen]
pub fn hash_input(length: i32) -> u32 {
    input_hash(length)
}

#[inline(always)]
pub(super) fn input_hash(length: i32) -> u32 {
    match usize::try_from(length) {
        Ok(length) => ids::checked_hash(input_bytes(length)).unwrap_or(TOO_LONG),
        Err(_) => hash_units(length.unsigned_abs() as usize),
    }
}

#[inline(never)]
fn hash_units(length: usize) -> u32 {
    let units = input_units(length);
    let characters = || char::decode_utf16(units.iter().copied());
    if length > MAX_ID_BYTES / 3 && characters().map(|c| c.map_or(3, char::len_utf8)).sum::<usize>() > MAX_ID_BYTES {
        return TOO_LONG;
    }
    crate::hash_utf16(units.iter().copied())
}

#[inline(always)]
pub(super) fn input_units<'call>(length: usize) -> &'call [u16] {
    // SAFETY: only JavaScript writes the input, and never during a call.
    &(unsafe { &*INPUT.0.get() })[..length]
}

#[inline(always)]
pub(super) fn input_bytes<'call>(length: usize) -> &'call [u8] {
    // SAFETY: only JavaScript writes the input, and never during a call. Any units are valid as bytes.
    let bytes = unsafe { &*INPUT.0.get().cast::<[u8; 2 * INPUT_UNITS]>() };
    &bytes[..length]
}

#[inline(always)]
pub(super) fn set_output(position: usize, value: u16) {
    // SAFETY: no other reference to the output exists.
    unsafe { (*OUTPUT.0.get())[position] = value };
}
