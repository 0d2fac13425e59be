use crate::mutate::Target;
use shardwise::hash_utf16;
use shardwise::ids::IdLines;

#[test]
fn id_lines_read_the_same_in_any_chunks() {
    let seeds =
        ["user1\n42\n", "\u{FEFF}a\r\n\r\n用户\r\n😀", "x\ry\r\r a-long-id-that-takes-the-vector-path-0123456789 \n"];
    Target { cases: 10_000, seeds: &seeds, tokens: "\r\n \n\n \r\r" }.bytes(|input, rng| {
        let (mut lines, mut found) = (IdLines::default(), Vec::new());
        let mut visit = |id: &[u8], hash| found.push((id.to_vec(), hash));
        let result = input.chunks(rng.usize(1..100)).try_for_each(|chunk| lines.push(chunk, &mut visit));
        let result = result.and_then(|()| lines.finish(&mut visit));

        let input = input.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(input);
        let first = input.utf8_chunks().next();
        let text = first.as_ref().map_or("", |first| first.valid()).replace("\r\n", "\n");
        let mut expected: Vec<&str> = text.split(['\r', '\n']).collect();
        let bad_line = first.filter(|first| !first.invalid().is_empty()).map(|_| expected.len() as u64);
        expected.truncate(expected.len() - usize::from(bad_line.is_some()));
        let hashed =
            |id: &str| (!id.trim_ascii().is_empty()).then(|| (id.as_bytes().to_vec(), hash_utf16(id.encode_utf16())));
        assert_eq!(found, expected.into_iter().filter_map(hashed).collect::<Vec<_>>());
        assert_eq!(result.err().map(|error| error.line), bad_line);
        result.is_ok()
    });
}
