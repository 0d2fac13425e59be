//! Memory that JavaScript reads and writes in place. Passing an id as an argument would cost more than hashing it.
//!
//! JavaScript's side of the contract is to touch it only between calls. Rust's is to borrow it only within one.

use shardwise::ids::{self, MAX_ID_BYTES};
use std::cell::{Cell, RefCell};
use wasm_bindgen::prelude::*;

/// Room for the longest id as UTF-16, or for one chunk of lines.
const INPUT_UNITS: usize = MAX_ID_BYTES;
/// Stands for the hash of an id that is too long. No hash has the top bit set.
const TOO_LONG: u32 = u32::MAX;

/// Aligned for any of JavaScript's typed arrays.
#[repr(C, align(16))]
struct Input([u8; 2 * INPUT_UNITS]);

thread_local! {
    static INPUT: RefCell<Input> = const { RefCell::new(Input([0; 2 * INPUT_UNITS])) };
    /// An id and its line ending take two bytes at least, so this holds an index for each id in a chunk.
    static OUTPUT: [Cell<u16>; INPUT_UNITS] = const { [const { Cell::new(0) }; INPUT_UNITS] };
}

/// Where JavaScript writes an id or a chunk.
#[wasm_bindgen]
pub fn input_address() -> *mut u16 {
    INPUT.with(RefCell::as_ptr).cast()
}

/// Where JavaScript reads shard indices.
#[wasm_bindgen]
pub fn output_address() -> *const u16 {
    OUTPUT.with(|output| output.as_ptr().cast())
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
pub(crate) fn input_hash(length: i32) -> u32 {
    match usize::try_from(length) {
        Ok(length) => with_input(length, |id| ids::checked_hash(id).unwrap_or(TOO_LONG)),
        Err(_) => hash_units(length.unsigned_abs() as usize),
    }
}

#[inline(never)]
fn hash_units(length: usize) -> u32 {
    with_input(2 * length, |bytes| {
        let utf8_length = || char::decode_utf16(units(bytes)).map(|c| c.map_or(3, char::len_utf8)).sum::<usize>();
        let is_too_long = length > MAX_ID_BYTES / 3 && utf8_length() > MAX_ID_BYTES;
        if is_too_long { TOO_LONG } else { shardwise::hash_utf16(units(bytes)) }
    })
}

/// The first `length` UTF-16 units of the input, with a replacement for each lone surrogate.
#[cfg(feature = "planning")]
pub(crate) fn input_text(length: usize) -> String {
    let or_replacement = |decoded: Result<char, _>| decoded.unwrap_or(char::REPLACEMENT_CHARACTER);
    with_input(2 * length, |bytes| char::decode_utf16(units(bytes)).map(or_replacement).collect())
}

fn units(bytes: &[u8]) -> impl Iterator<Item = u16> {
    bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes)
}

/// Lends the first `length` bytes of the input.
#[inline(always)]
pub(crate) fn with_input<Outcome>(length: usize, read: impl FnOnce(&[u8]) -> Outcome) -> Outcome {
    INPUT.with_borrow(|input| read(&input.0[..length]))
}

/// Lends the output.
#[inline(always)]
pub(crate) fn with_output<Outcome>(write: impl FnOnce(&[Cell<u16>; INPUT_UNITS]) -> Outcome) -> Outcome {
    OUTPUT.with(write)
}
