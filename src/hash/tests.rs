//! A processor's widest path hides the narrower ones from the public API, so each is called here.

use super::*;
use std::io::Write;

struct Path {
    name: &'static str,
    text: fn(&str) -> u32,
    utf8: fn(&[u8]) -> Option<u32>,
}

/// The paths that this processor can run.
fn paths() -> Vec<Path> {
    let portable = Some(Path { name: "portable", text: portable_text, utf8: portable_utf8 });
    #[cfg(target_arch = "x86_64")]
    #[allow(clippy::undocumented_unsafe_blocks, reason = "each is kept only if the processor has its features")]
    let wide = [
        x86::has_avx2().then_some(Path {
            name: "AVX2",
            text: |id| unsafe { avx2::half_block(id.as_bytes()).unwrap_or_else(|| avx2::text(id)) },
            utf8: |id| unsafe { avx2::utf8(id) },
        }),
        x86::has_avx512().then_some(Path {
            name: "AVX-512",
            text: |id| unsafe { avx512::text(id) },
            utf8: |id| unsafe { avx512::utf8(id) },
        }),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let wide = [];
    wide.into_iter().chain([portable]).flatten().collect()
}

#[track_caller]
fn assert_equal_the_definition(paths: &[Path], id: &str) {
    let expected = hash_utf16(id.encode_utf16());
    for Path { name, text, utf8 } in paths {
        assert_eq!(text(id) & SIGN_OFF, expected, "{name}: {id:?}");
        assert_eq!(utf8(id.as_bytes()).map(|hash| hash & SIGN_OFF), Some(expected), "{name}: {id:?}");
    }
}

#[test]
fn every_path_equals_the_definition_for_every_character() {
    let (paths, characters) = (paths(), Vec::from_iter('\0'..=char::MAX));
    characters.chunks(13).for_each(|id| assert_equal_the_definition(&paths, &String::from_iter(id)));
    for name in ["AVX2", "AVX-512"].into_iter().filter(|&name| paths.iter().all(|path| path.name != name)) {
        // The test harness would swallow `eprintln!`.
        writeln!(std::io::stderr(), "\nnot tested: the {name} hash path, which this processor cannot run").unwrap();
    }
}

#[test]
fn every_path_equals_the_definition_at_every_length_and_mix_of_widths() {
    let (paths, mut rng) = (paths(), fastrand::Rng::with_seed(1));
    let widths = ['\0'..='\x7F', '\u{80}'..='\u{7FF}', '\u{800}'..='\u{FFFF}', '\u{10000}'..=char::MAX];
    for mix in 1..16 {
        let widths: Vec<_> = (0..4).filter(|width| mix >> width & 1 == 1).map(|width| &widths[width]).collect();
        for length in (0..140).flat_map(|length| vec![length; if length < 34 { 30 } else { 2 }]) {
            let mut character = |_| {
                let width = widths[rng.usize(..widths.len())];
                rng.char(width.clone())
            };
            assert_equal_the_definition(&paths, &(0..length).map(&mut character).collect::<String>());
        }
    }
}

#[test]
fn every_path_notices_one_byte_that_is_not_utf8() {
    for Path { name, utf8, .. } in paths() {
        for (length, position) in (1..100).flat_map(|length| (0..length).map(move |position| (length, position))) {
            let mut id = vec![b'a'; length];
            id[position] = 0xE9;
            assert_eq!(utf8(&id), None, "{name}: byte {position} of {length}");
        }
    }
}
