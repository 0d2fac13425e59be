use crate::{rows, text_of};
use shardwise::{hash, hash_utf8, hash_utf16};

#[test]
fn equals_every_hash_that_the_java_router_printed() {
    let rows = rows(include_str!("../vectors/bkdr.jsonl"));
    assert_eq!(rows.len(), 517);
    for row in rows {
        let id = row["id"].as_str().unwrap();
        assert_eq!(hash(id), row["hash"], "{id:?}");
        assert_eq!(hash_utf16(id.encode_utf16()), row["hash"], "{id:?}");
    }
}

#[test]
fn the_tuned_paths_equal_the_plain_definition_at_every_length() {
    let mut rng = fastrand::Rng::with_seed(2);
    let ascii: String = ('\0'..='\x7f').collect();
    let alphabets = [
        &ascii,
        "\x7f",
        "中文用户\u{800}\u{ffff}",
        "😀\u{10000}\u{10ffff}",
        "é\u{80}\u{7ff}",
        "a1é中😀",
        "aaaaaaaaaaaa中",
    ];
    for alphabet in alphabets {
        for length in (0..300).flat_map(|length| [length; 4]) {
            let id = text_of(&mut rng, alphabet, length);
            let plain =
                id.encode_utf16().fold(0u32, |h, unit| h.wrapping_mul(131).wrapping_add(unit.into())) & 0x7FFF_FFFF;
            assert_eq!(hash(&id), plain, "{id:?}");
            assert_eq!(hash_utf8(id.as_bytes()), Some(plain), "{id:?}");
        }
    }
}

#[test]
fn one_byte_that_is_not_utf8_is_noticed_wherever_it_stands() {
    for length in 1..100 {
        for position in 0..length {
            let mut id = vec![b'a'; length];
            id[position] = 0xE9;
            assert_eq!(hash_utf8(&id), None, "byte {position} of {length}");
        }
    }
}
