use crate::mutate::Target;
use serde_json::json;
use shardwise::Topology;
use shardwise::keys::{KeyOwner, jdk};

/// Whether a pattern with stars matches the whole text, by trying every way.
fn matches(pattern: &str, text: &str) -> bool {
    let mut ends = vec![0];
    for letter in pattern.chars() {
        ends = match (letter, ends.first()) {
            ('*', Some(&first)) => (first..=text.len()).filter(|&end| text.is_char_boundary(end)).collect(),
            _ => {
                ends.iter().filter(|&&end| text[end..].starts_with(letter)).map(|end| end + letter.len_utf8()).collect()
            }
        };
    }
    ends.contains(&text.len())
}

/// The shortest id that lets the rule match, and the leftmost of equals.
fn shortest_id<'key>(rule: &str, key: &'key str) -> Option<&'key str> {
    let (before, after) = rule.split_once("<id>")?;
    let edges = || (0..=key.len()).filter(|&edge| key.is_char_boundary(edge));
    let ends: Vec<_> = edges().filter(|&end| matches(after, &key[end..])).collect();
    let id_from = |start: usize| ends.iter().find(|&&end| end > start).map(|&end| &key[start..end]);
    edges().filter(|&start| matches(before, &key[..start])).filter_map(id_from).min_by_key(|id| id.chars().count())
}

#[test]
fn key_patterns_match_as_an_exhaustive_search_does() {
    let seeds = ["cart:<id>", "user:<id>:*", "*:<id>:*:中", "a*a<id>a*a", "*<id>*", "stats:*", "*a*b"];
    Target { cases: 3_000, seeds: &seeds, tokens: "* ** <id> < : a aa" }.text(|pattern, rng| {
        let list = if pattern.contains("<id>") { "keys" } else { "pinned" };
        let file = json!({ list: [pattern], "shards": [{ "name": "a", "primary": "127.0.0.1" }] });
        let Ok(topology) = Topology::parse(&file.to_string()) else { return false };
        let mut key = String::new();
        for letter in pattern.replace("<id>", "*").chars() {
            if letter == '*' || rng.u8(..30) == 0 {
                key.extend((0..rng.usize(..6)).map(|_| ['a', 'a', ':', 'b', '中', '😀'][rng.usize(..6)]));
            } else {
                key.push(letter);
            }
        }
        let expected = match shortest_id(pattern, &key) {
            Some(id) => KeyOwner::Id { id: id.into(), rule: 0 },
            None if list == "pinned" && matches(pattern, &key) => KeyOwner::Pinned(0),
            None => KeyOwner::Unmatched,
        };
        assert_eq!(topology.rules().owner(key.as_bytes()), expected, "{key:?}");
        assert_eq!(topology.rules().owner(&jdk::encode(&key)), expected, "{key:?}");

        let mut binary = key.into_bytes();
        binary.insert(rng.usize(..=binary.len()), rng.u8(0x80..));
        if let KeyOwner::Id { id, .. } = topology.rules().owner(&binary) {
            assert!(binary.windows(id.len()).any(|window| window == id.as_bytes()), "{binary:?}");
        }
        true
    });
}

#[test]
fn jdk_keys_round_trip() {
    let mut seeds = ["", "cart:42", "a\0b", "用户😀é"].map(jdk::encode).to_vec();
    seeds.push(b"\xAC\xED\x00\x05\x7C\0\0\0\0\0\0\0\x02id".to_vec());
    Target { cases: 10_000, seeds: &seeds, tokens: "t |" }.bytes(|input, rng| {
        let text = String::from_utf8_lossy(input);
        assert_eq!(jdk::decode(&jdk::encode(&text)), Some(text));

        // A right length lets a changed body reach the decoder.
        let mut key = input.to_vec();
        if let Some(length) = key.get_mut(5..7).filter(|_| rng.bool()) {
            length.copy_from_slice(&(input.len() as u16 - 7).to_be_bytes());
        }
        let decoded = jdk::decode(&key);
        assert_eq!(jdk::unwrap(&key), decoded.as_deref().map_or(&key[..], str::as_bytes));
        decoded.inspect(|text| assert_eq!(jdk::decode(&jdk::encode(text)).as_ref(), Some(text))).is_some()
    });
}
