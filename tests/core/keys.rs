use crate::{rows, text_of};
use serde_json::json;
use shardwise::Topology;
use shardwise::keys::{KeyOwner, KeyRules, jdk};

fn rules(keys: &[&str], pinned: &[&str]) -> KeyRules {
    let file = json!({ "keys": keys, "pinned": pinned, "shards": [{ "name": "a", "primary": "localhost" }] });
    Topology::parse(&file.to_string()).unwrap().rules().clone()
}

fn id_of(rules: &KeyRules, key: impl AsRef<[u8]>) -> Option<String> {
    match rules.owner(key.as_ref()) {
        KeyOwner::Id { id, .. } => Some(id.into_owned()),
        _ => None,
    }
}

#[test]
fn pinned_comes_first_and_then_the_first_rule_that_matches() {
    let rules = rules(&["cart:<id>", "user:<id>:*", "hash-tag"], &["stats:*"]);
    assert_eq!(rules.owner(b"user:42:a:b"), KeyOwner::Id { id: "42".into(), rule: 1 });
    assert_eq!(rules.owner(b"cart:4:2"), KeyOwner::Id { id: "4:2".into(), rule: 0 });
    assert_eq!(rules.owner(b"user:7:\xff\x00"), KeyOwner::Id { id: "7".into(), rule: 1 });
    assert_eq!(rules.owner(b"stats:{42}"), KeyOwner::Pinned(0));
    assert_eq!(rules.owner(b"cart:\xff"), KeyOwner::Unmatched);
    assert_eq!(KeyRules::default().owner(b"cart:42"), KeyOwner::Unmatched);
}

#[test]
fn an_empty_hash_tag_makes_the_whole_key_the_id() {
    let rules = rules(&["hash-tag"], &[]);
    for (key, id) in [("{}a", "{}a"), ("a{}{b}", "a{}{b}"), ("a{b}{c}", "b"), ("a{{b}}", "{b"), ("a{b", "a{b")] {
        assert_eq!(id_of(&rules, key).as_deref(), Some(id));
    }
}

fn glob(pattern: &[char], text: &[char]) -> bool {
    match pattern.split_first() {
        None => text.is_empty(),
        Some(('*', rest)) => (0..=text.len()).any(|skip| glob(rest, &text[skip..])),
        Some((first, rest)) => text.first() == Some(first) && glob(rest, &text[1..]),
    }
}

#[test]
fn patterns_agree_with_trying_every_span() {
    let mut rng = fastrand::Rng::with_seed(3);
    let chars = |text: &str| text.chars().collect::<Vec<_>>();
    let mut random = |alphabet, most| {
        let length = rng.usize(..=most);
        text_of(&mut rng, alphabet, length)
    };
    for _ in 0..600 {
        let (before, after) = (random("ab:**", 4), random("ab:**", 4));
        let keyed = rules(&[&format!("{before}<id>{after}")], &[]);
        let pinned = rules(&[], &[&before]);
        for _ in 0..30 {
            let key = random("aab::中", 9);
            let text = chars(&key);
            let spans = (0..text.len()).flat_map(|start| (start + 1..=text.len()).map(move |end| (start, end)));
            let ids = spans
                .filter(|&(start, end)| glob(&chars(&before), &text[..start]) && glob(&chars(&after), &text[end..]));
            let shortest =
                ids.map(|(start, end)| String::from_iter(&text[start..end])).min_by_key(|id| id.chars().count());
            assert_eq!(id_of(&keyed, &key), shortest, "{before}<id>{after} on {key}");
            assert_eq!(pinned.owner(key.as_bytes()) == KeyOwner::Pinned(0), glob(&chars(&before), &text));
        }
    }
}

#[test]
fn a_key_that_makes_a_backtracking_matcher_hang_is_matched() {
    let rules = rules(&["*a*a*a*a<id>a*a*a*b", "*a<id>c*"], &[]);
    assert_eq!(id_of(&rules, "a".repeat(200_000) + "c").as_deref(), Some("a"));
}

#[test]
fn jdk_keys_equal_what_java_wrote() {
    let rules = rules(&["<id>"], &[]);
    for row in rows(include_str!("../vectors/jdk-keys.jsonl")) {
        let key = row["key"].as_str().unwrap();
        let bytes = jdk::encode(key);
        assert_eq!(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>(), row["hex"]);
        assert_eq!(jdk::decode(&bytes).as_deref(), Some(key));
        assert_eq!(id_of(&rules, &bytes).unwrap_or_default(), key);
        assert_eq!(jdk::decode(&bytes[..bytes.len() - 1]), None);
    }
    let long = "中".repeat(30_000);
    assert_eq!(jdk::encode(&long)[4], 0x7C);
    assert_eq!(jdk::decode(&jdk::encode(&long)).as_deref(), Some(long.as_str()));
}
