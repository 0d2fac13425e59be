//! Appends many short pieces to a vector, faster than its own methods do in WebAssembly.
//!
//! There a copy of unknown length calls out to the host, and workerd checks every access to memory, such as each update
//! of the vector's length.

use std::mem::MaybeUninit;

/// The free end of a vector. Its first `filled` bytes have been written.
pub(crate) struct Room<'out> {
    spare: &'out mut [MaybeUninit<u8>],
    filled: usize,
}

/// Appends what `write` puts, which must be `most` bytes or fewer.
#[inline(always)]
pub(crate) fn append(out: &mut Vec<u8>, most: usize, write: impl FnOnce(&mut Room<'_>)) {
    out.reserve(most);
    let mut room = Room { spare: out.spare_capacity_mut(), filled: 0 };
    write(&mut room);
    let filled = room.filled;
    // SAFETY: `put` is the only way to raise `filled`, and it first writes each byte that it counts.
    unsafe { out.set_len(out.len() + filled) };
}

impl Room<'_> {
    #[inline(always)]
    pub(crate) fn put(&mut self, bytes: &[u8]) {
        // SAFETY: the two types have one layout, and nothing can be written through a shared slice.
        let bytes = unsafe { &*(std::ptr::from_ref(bytes) as *const [MaybeUninit<u8>]) };
        let target = &mut self.spare[self.filled..][..bytes.len()];
        match bytes.len() {
            8..=16 => copy_ends::<8>(target, bytes),
            17..=32 => copy_ends::<16>(target, bytes),
            33..=64 => copy_ends::<32>(target, bytes),
            65..=128 => copy_ends::<64>(target, bytes),
            _ => target.copy_from_slice(bytes),
        }
        self.filled += bytes.len();
    }

    /// Puts a number in decimal. It needs room for ten bytes, however few it puts.
    #[inline(always)]
    pub(crate) fn put_number(&mut self, number: u32) {
        let (high, low) = (number / 100_000_000, eight_digits(number % 100_000_000));
        if high == 0 {
            self.put_digits(low, 8, (low | 1 << 56).trailing_zeros() / 8);
        } else {
            self.put_digits(u64::from((high / 10) | ((high % 10) << 8)), 2, (high < 10).into());
            self.put_digits(low, 8, 0);
        }
    }

    /// Puts the first `count` digits of a word, but for the first `skipped`.
    #[inline(always)]
    fn put_digits(&mut self, digits: u64, count: usize, skipped: u32) {
        let text = (digits | u64::from_le_bytes([b'0'; 8])) >> (8 * skipped);
        self.put(&text.to_le_bytes()[..count]);
        self.filled -= skipped as usize;
    }
}

/// A digit in each byte, the first in the lowest. They stay in a register, where `itoa` would pass them through memory.
#[inline(always)]
fn eight_digits(number: u32) -> u64 {
    // Each step splits every lane in two, and divides by multiplying.
    let fours = u64::from(number / 10_000) | (u64::from(number % 10_000) << 32);
    let hundreds = ((fours * 10_486) >> 20) & 0x0000_007F_0000_007F;
    let twos = hundreds | ((fours - 100 * hundreds) << 16);
    let tens = ((twos * 103) >> 10) & 0x000F_000F_000F_000F;
    tens | ((twos - 10 * tens) << 8)
}

/// Copies the first and the last `N` bytes, which is all of them if there are from `N` to `2 * N`.
#[inline(always)]
fn copy_ends<const N: usize>(target: &mut [MaybeUninit<u8>], bytes: &[MaybeUninit<u8>]) {
    // The compiler leaves a copy of more than one vector's width to the host.
    let (width, last) = (N.min(16), bytes.len() - N);
    for block in 0..N / width {
        for at in [block * width, last + block * width] {
            target[at..][..width].copy_from_slice(&bytes[at..][..width]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_every_length_are_copied_whole() {
        let bytes: Vec<u8> = (1..=255).collect();
        for length in 0..bytes.len() {
            let mut out = vec![0];
            append(&mut out, length, |room| room.put(&bytes[..length]));
            assert_eq!(out, [&[0], &bytes[..length]].concat());
        }
    }

    #[test]
    fn numbers_are_written_as_the_standard_library_writes_them() {
        let mut rng = fastrand::Rng::with_seed(1);
        let random = (0..100_000).map(|_| rng.u32(..) >> rng.u32(..32));
        let edges = (0..10).flat_map(|power| [10u32.pow(power) - 1, 10u32.pow(power)]);
        let every_lane = (0..10_000).map(|four| four * 10_001);
        for number in random.chain(edges).chain(every_lane).chain([u32::MAX]) {
            let mut out = Vec::new();
            append(&mut out, 10, |room| room.put_number(number));
            assert_eq!(out, number.to_string().as_bytes());
        }
    }
}
