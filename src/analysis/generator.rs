//! Ids of the usual shapes, for when real ones are not at hand.
//!
//! No id repeats, since a repeat would count as skew. Each is made from its position by steps that are one to one.

use crate::placement::fmix32;

/// A shape of id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IdKind {
    /// `1`, `2`, `3`
    Sequential,
    /// `user1`, `user2`, `user3`
    Prefixed,
    /// Version 4 UUIDs in lower case.
    Uuid,
    /// Mobile numbers of eleven digits.
    Phone,
    /// Addresses at the example domains.
    Email,
    /// Chinese names of three characters, with a number once all are taken.
    Chinese,
}

/// The text names no [`IdKind`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the kinds of id are sequential, prefixed, uuid, phone, email and chinese")]
pub struct UnknownIdKind;

impl IdKind {
    /// Every kind.
    pub const ALL: [Self; 6] = [Self::Sequential, Self::Prefixed, Self::Uuid, Self::Phone, Self::Email, Self::Chinese];

    /// Its name in lower case, which `parse` reads.
    pub fn name(self) -> &'static str {
        ["sequential", "prefixed", "uuid", "phone", "email", "chinese"][self as usize]
    }
}

impl std::str::FromStr for IdKind {
    type Err = UnknownIdKind;

    fn from_str(name: &str) -> Result<Self, UnknownIdKind> {
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or(UnknownIdKind)
    }
}

const ADJECTIVES: [&str; 8] = ["amber", "bold", "calm", "dusty", "eager", "fleet", "golden", "hazy"];
const NOUNS: [&str; 8] = ["ant", "birch", "comet", "dune", "elk", "fern", "glacier", "heron"];
const DOMAINS: [&str; 4] = ["@example.com", "@example.org", "@example.net", "@mail.example.com"];
/// 32 characters each, of three bytes.
const SURNAMES: &str = "王李张刘陈杨黄赵吴周徐孙马朱胡郭何高林罗郑梁谢宋唐许韩冯邓曹彭曾";
const GIVEN_NAMES: &str = "伟芳娜敏静丽强磊军洋勇艳杰娟涛明超秀霞平刚英华玉兰文辉建国志欣宇";

/// Makes up to 2³² different ids. The same settings give the same ids on every target.
#[derive(Debug, Clone)]
pub struct Generator {
    kind: IdKind,
    offset: u32,
    start: u64,
    position: u32,
    /// The prefix, followed by the latest id's own part.
    id: Vec<u8>,
    prefix_length: usize,
}

impl Generator {
    /// Starts on ids of this kind. The seed has no part in the two kinds that count up.
    pub fn new(kind: IdKind, seed: u32) -> Self {
        let generator = Self { kind, offset: fmix32(seed), start: 1, position: 0, id: Vec::new(), prefix_length: 0 };
        generator.with_prefix(if kind == IdKind::Prefixed { "user" } else { "" })
    }

    /// Puts this text before every id, in place of any other prefix.
    pub fn with_prefix(self, prefix: &str) -> Self {
        Self { id: prefix.into(), prefix_length: prefix.len(), ..self }
    }

    /// Counts up from this number, in place of 1.
    pub fn with_start(self, start: u64) -> Self {
        Self { start, ..self }
    }

    /// Calls `visit` with the UTF-8 bytes and the hash of each of the next `count` ids.
    #[inline]
    pub fn generate(&mut self, count: u32, mut visit: impl FnMut(&[u8], u32)) {
        for _ in 0..count {
            let hash = self.advance();
            visit(&self.id, hash);
        }
    }

    fn advance(&mut self) -> u32 {
        let (id, position) = (&mut self.id, self.position);
        self.position = position.wrapping_add(1);
        id.truncate(self.prefix_length);
        let random = fmix32(position.wrapping_add(self.offset));
        match self.kind {
            IdKind::Sequential | IdKind::Prefixed => push_number(id, self.start.wrapping_add(position.into())),
            IdKind::Uuid => id.extend_from_slice(&uuid(random)),
            IdKind::Phone => {
                let network = [13, 15, 18, 17, 19][random as usize / 1_000_000_000];
                push_number(id, network * 1_000_000_000 + u64::from(random % 1_000_000_000));
            }
            IdKind::Email => {
                id.extend_from_slice(ADJECTIVES[random as usize & 7].as_bytes());
                id.push(b'.');
                id.extend_from_slice(NOUNS[random as usize >> 3 & 7].as_bytes());
                push_number(id, (random >> 8).into());
                id.extend_from_slice(DOMAINS[random as usize >> 6 & 3].as_bytes());
            }
            IdKind::Chinese => {
                let name = position.wrapping_mul(0x9E37_79B1).wrapping_add(self.offset) as usize;
                for (characters, choice) in [(SURNAMES, name), (GIVEN_NAMES, name >> 5), (GIVEN_NAMES, name >> 10)] {
                    id.extend_from_slice(&characters.as_bytes()[3 * (choice & 31)..][..3]);
                }
                if position >> 15 > 0 {
                    push_number(id, (position >> 15).into());
                }
            }
        }
        crate::hash_utf8(id).expect("an id is made of whole characters")
    }
}

fn push_number(id: &mut Vec<u8>, number: u64) {
    id.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn uuid(random: u32) -> [u8; 36] {
    let word = |number: u32| hex(fmix32(random.wrapping_add(number.wrapping_mul(0x9E37_79B9))));
    let (second, third) = (word(1), word(2));
    let mut text = [b'-'; 36];
    text[..8].copy_from_slice(&word(0));
    text[9..13].copy_from_slice(&second[..4]);
    text[14..18].copy_from_slice(&second[4..]);
    text[19..23].copy_from_slice(&third[..4]);
    text[24..28].copy_from_slice(&third[4..]);
    text[28..].copy_from_slice(&word(3));
    (text[14], text[19]) = (b'4', b"89ab"[random as usize & 3]);
    text
}

/// Eight hex digits at once: each four bits get a byte, and bytes above 9 are lifted to the letters.
fn hex(word: u32) -> [u8; 8] {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let digits = (u64::from(word) << 28 | u64::from(word)) & (15 * ONES);
    let letters = (digits + 6 * ONES) >> 4 & ONES;
    (digits + u64::from(b'0') * ONES + letters * u64::from(b'a' - b'0' - 10)).to_le_bytes()
}
