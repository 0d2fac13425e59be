//! Seeded fuzzing of the scanner and the parser. `SHARDWISE_FUZZ_SECONDS` lengthens it.

use super::*;
use fastrand::Rng;
use std::time::{Duration, Instant};

fn fuzz(mut case: impl FnMut(&mut Rng)) {
    let seconds = std::env::var("SHARDWISE_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(seconds);
    (0..).take_while(|&seed| seed < 10_000 || Instant::now() < end).for_each(|seed| case(&mut Rng::with_seed(seed)));
}

fn noise(rng: &mut Rng, most: usize) -> Vec<u8> {
    let alphabet = b"\r\n\r\n*$$-+:%|_0011239a\xff";
    (0..rng.usize(..=most)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
}

fn damage(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let at = rng.usize(..bytes.len());
    bytes.splice(at..at + rng.usize(..2), noise(rng, 3));
}

fn reply(rng: &mut Rng, out: &mut Vec<u8>, kinds: usize, depth: usize) {
    let (count, inner) = (rng.usize(..4), |rng: &mut Rng, out: &mut Vec<u8>| reply(rng, out, kinds, depth + 1));
    match rng.usize(..if depth > 3 { 5 } else { kinds }) {
        0 => write::bulk(out, &noise(rng, 20)),
        1 => write::header(out, b':', rng.i64(..)),
        2 => out.extend_from_slice(rng.choice([write::OK, b"+\r\n", b"+a longer status line\r\n"]).unwrap()),
        3 => out.extend_from_slice(rng.choice([b"$-1\r\n", b"*-1\r\n"]).unwrap()),
        4 => out.extend(write::error("ERR no")),
        5 => {
            write::array(out, count);
            (0..count).for_each(|_| inner(rng, out));
        }
        6 => out.extend_from_slice(rng.choice(["_\r\n", ",1.5\r\n", "#t\r\n", "=5\r\ntxt:a\r\n"]).unwrap().as_bytes()),
        _ => {
            let (kind, values) = rng.choice([(b'%', 2 * count), (b'~', count), (b'|', 2 * count + 1)]).unwrap();
            write::header(out, kind, count);
            (0..values).for_each(|_| inner(rng, out));
        }
    }
}

/// Where the frames end when the bytes arrive in random pieces, and whether all of them were well formed.
fn frame_ends(rng: &mut Rng, bytes: &[u8]) -> (Vec<usize>, bool) {
    let (mut scanner, mut ends, mut passed, mut arrived) = (Scanner::default(), Vec::new(), 0, 0);
    loop {
        match scanner.scan(&bytes[passed..arrived]) {
            Ok(Progress::Ended(length)) => {
                passed += length;
                ends.push(passed);
            }
            Ok(Progress::Passed(_)) if arrived == bytes.len() => return (ends, true),
            Ok(Progress::Passed(length)) => {
                (passed, arrived) = (passed + length, bytes.len().min(arrived + rng.usize(..9)))
            }
            Err(_) => return (ends, false),
        }
    }
}

#[test]
fn any_split_of_replies_gives_the_same_frames_and_damage_never_panics() {
    fuzz(|rng| {
        let mut bytes = Vec::new();
        let ends = Vec::from_iter((0..3).map(|_| (reply(rng, &mut bytes, 8, 0), bytes.len()).1));
        assert_eq!(frame_ends(rng, &bytes), (ends, true));
        damage(rng, &mut bytes);
        assert_eq!(frame_ends(rng, &bytes), frame_ends(rng, &bytes));
        to_value(&bytes);
    });
}

#[test]
fn a_reply_decodes_as_redis_rs_decodes_it() {
    fuzz(|rng| {
        let mut bytes = Vec::new();
        reply(rng, &mut bytes, 6, 0);
        assert_eq!(to_value(&bytes), redis::parse_redis_value(&bytes).unwrap());
    });
    let deep = ["*1\r\n".repeat(100_000), ":1\r\n".to_owned()].concat();
    assert!(to_value(deep.as_bytes()).extract_error().is_err());
}

#[test]
fn a_command_that_parses_is_exactly_what_its_arguments_would_be_written_as() {
    let limits = Limits { arguments: 100, bytes: 1000 };
    fuzz(|rng| {
        let arguments = Vec::from_iter((0..rng.usize(1..9)).map(|_| noise(rng, 12)));
        let mut bytes = OwnedCommand::new(&arguments).borrow().bytes.to_vec();
        let is_damaged = rng.bool();
        if is_damaged {
            damage(rng, &mut bytes);
            bytes[0] = b'*';
        }
        let (mut parser, mut arrived) = (Parser::default(), 0);
        while arrived < bytes.len() {
            arrived = bytes.len().min(arrived + rng.usize(1..9));
            match parser.parse(&bytes[..arrived], limits) {
                Ok(Some(command)) => {
                    assert!(is_damaged || command.arguments().eq(&arguments));
                    let written = OwnedCommand::new(command.arguments());
                    return assert!(command.len() == 0 || written.borrow().bytes == command.bytes);
                }
                Ok(None) => {}
                Err(_) => break,
            }
        }
        assert!(is_damaged);
    });
}
