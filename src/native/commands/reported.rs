//! What `COMMAND INFO` says of a command that the table lacks.

use super::{Class, Keys, Spec};
use crate::native::resp::{Item, Reader};

impl Spec {
    /// `None` if the server does not know the command either.
    pub fn reported(reply: &[u8]) -> Option<Self> {
        let entry = *items(reply).first()?;
        let [_name, _arity, flags, first, last, step, later @ ..] = &items(entry)[..] else { return None };
        let has = |list: &[u8], word: &[u8]| items(list).iter().any(|item| Reader(item).text() == word);
        let [categories, _tips, key_specs, subcommands] =
            std::array::from_fn(|at| later.get(at).copied().unwrap_or(b""));
        let keys = match (number(first), number(last), number(step)) {
            _ if !items(subcommands).is_empty() => Keys::Unknown,
            _ if has(flags, b"movablekeys") => counted_keys(key_specs).unwrap_or(Keys::Unknown),
            (Some(first @ 1..), Some(last), Some(step @ 1..)) => Keys::Range { first, last, step },
            (Some(0), ..) => Keys::Undeclared,
            _ => Keys::Unknown,
        };
        let class = match has(flags, b"blocking") || has(categories, b"@blocking") {
            true => Class::Blocking,
            false if has(flags, b"readonly") => Class::Read,
            false => Class::Write,
        };
        Some(Self { class, keys })
    }
}

/// The usual way for keys to move: one argument says how many follow it.
fn counted_keys(key_specs: &[u8]) -> Option<Keys> {
    let [only] = items(key_specs)[..] else { return None };
    let setting = |stage: &[u8], name: &[u8]| {
        number::<u8>(Reader(Reader(Reader(only).field(stage)?).field(b"spec")?).field(name)?)
    };
    let (at, step) = (setting(b"begin_search", b"index")?, setting(b"find_keys", b"keystep")?);
    let is_usual = setting(b"find_keys", b"keynumidx")? == 0 && setting(b"find_keys", b"firstkey")? == 1 && step > 0;
    is_usual.then_some(Keys::CountedGroups { at, step })
}

fn items(list: &[u8]) -> Vec<&[u8]> {
    let mut reader = Reader(list);
    (0..reader.count()).map(|_| reader.frame()).collect()
}

fn number<T: TryFrom<i64>>(frame: &[u8]) -> Option<T> {
    if let Item::Integer(number) = Reader(frame).item() { number.try_into().ok() } else { None }
}
