//! Groups troublesome keys by how they look, and suggests a rule for each group. This does no I/O.

use crate::keys::{KeyRule, jdk};
use crate::native::keys::show_key;
use serde::Serialize;
use std::collections::BTreeMap;

/// Past this many groups, further shapes share one, so memory does not grow with the keys.
const MAX_SHAPES: usize = 200;
const MAX_PARTS: usize = 12;
const EXAMPLES: usize = 3;

/// Keys that look alike.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct KeyShape {
    /// What they have in common, with `*` where they differ.
    pub pattern: String,
    /// How many there are.
    pub keys: u64,
    /// A few of them, safe to print.
    pub examples: Vec<String>,
    /// An entry for `keys` under which they sit where they belong, if there is one.
    pub suggested_rule: Option<String>,
}

impl std::fmt::Display for KeyShape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} × {} (such as {})", self.keys, self.pattern, self.examples.join(", "))?;
        self.suggested_rule.iter().try_for_each(|rule| write!(f, "; they fit the rule {rule:?}"))
    }
}

/// Groups by a key's leading word and its number of parts between colons.
#[derive(Default)]
pub(crate) struct Shapes(BTreeMap<(String, usize), Group>);

struct Group {
    keys: u64,
    examples: Vec<String>,
    parts: Vec<Part>,
    /// How many would be at home under `hash-tag`.
    hash_tag_fits: u64,
}

struct Part {
    /// The text, while all keys agree on it.
    common: Option<String>,
    /// How many keys would be at home if this part were the id.
    fits: u64,
}

impl Shapes {
    /// `is_home` says whether the shard that holds the key owns a hash.
    pub fn add(&mut self, key: &[u8], is_home: impl Fn(u32) -> bool) {
        let text = jdk::unwrap(key);
        let text = String::from_utf8_lossy(&text);
        let (mut prefix, rest) = text.split_at(prefix_length(&text));
        let mut parts: Vec<&str> = rest.splitn(MAX_PARTS, ':').collect();
        if self.0.len() >= MAX_SHAPES && !self.0.contains_key(&(prefix.to_owned(), parts.len())) {
            (prefix, parts) = ("", vec![&*text]);
        }
        let group = self.0.entry((prefix.to_owned(), parts.len())).or_insert_with(|| Group {
            keys: 0,
            examples: Vec::new(),
            parts: parts.iter().map(|&part| Part { common: Some(part.to_owned()), fits: 0 }).collect(),
            hash_tag_fits: 0,
        });
        group.keys += 1;
        if group.examples.len() < EXAMPLES {
            group.examples.push(show_key(key));
        }
        for (part, text) in group.parts.iter_mut().zip(parts) {
            part.common.take_if(|common| common != text);
            part.fits += u64::from(is_home(crate::hash(text)));
        }
        let tag = KeyRule::hash_tag_of(text.as_bytes());
        group.hash_tag_fits += u64::from(crate::hash_utf8(tag).is_some_and(is_home));
    }

    /// The largest group first.
    pub fn finish(self) -> Vec<KeyShape> {
        let mut shapes: Vec<_> = self.0.into_iter().map(|((prefix, _), group)| group.shape(&prefix)).collect();
        shapes.sort_by_key(|shape| std::cmp::Reverse(shape.keys));
        shapes
    }
}

impl Group {
    fn shape(self, prefix: &str) -> KeyShape {
        let pattern = |id: Option<usize>| {
            let part = |(position, part): (usize, &Part)| match &part.common {
                _ if id == Some(position) => "<id>".to_owned(),
                Some(text) => text.clone(),
                None => "*".to_owned(),
            };
            prefix.to_owned() + &self.parts.iter().enumerate().map(part).collect::<Vec<_>>().join(":")
        };
        // A few orphans must not hide the right rule, and a wrong one fits half the keys at most, except by parity.
        let fits = |count: u64| count * 10 >= self.keys * 9 && self.keys > 1;
        let id = self.parts.iter().position(|part| part.common.is_none() && fits(part.fits));
        let suggested_rule =
            id.map(|_| pattern(id)).or_else(|| fits(self.hash_tag_fits).then(|| "hash-tag".to_owned()));
        KeyShape {
            pattern: show_key(pattern(None).as_bytes()),
            keys: self.keys,
            suggested_rule,
            examples: self.examples,
        }
    }
}

/// The length of the word that a key starts with, such as `cart:` in `cart:42` or `user` in `user42`.
fn prefix_length(key: &str) -> usize {
    let word = key.bytes().take(32).take_while(|byte| byte.is_ascii_alphabetic() || b"_-.".contains(byte)).count();
    match key.as_bytes().get(word) {
        Some(b':' | b'/' | b'|' | b'#') => word + 1,
        // A letter or two before a digit is more likely the start of a hex id.
        Some(b'0'..=b'9') if word <= 2 => 0,
        _ => word,
    }
}
