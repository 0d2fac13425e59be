use shardwise::ids::{IdError, IdLines, LineError, MAX_ID_BYTES};

fn read(input: &[u8], chunk_size: usize) -> Result<Vec<String>, LineError> {
    let (mut lines, mut ids) = (IdLines::default(), Vec::new());
    let mut visit = |id: &[u8], hash| {
        let id = String::from_utf8(id.to_vec()).unwrap();
        assert_eq!(hash, shardwise::hash(&id));
        ids.push(id);
    };
    input.chunks(chunk_size).try_for_each(|chunk| lines.push(chunk, &mut visit))?;
    lines.finish(&mut visit)?;
    Ok(ids)
}

#[test]
fn a_saved_file_gives_the_same_ids_however_it_is_cut_into_chunks() {
    let input = "\u{feff}007\r\n\r\n 中 \n\nb\rc\r\n😀".as_bytes();
    for chunk_size in 1..=input.len() {
        assert_eq!(read(input, chunk_size).unwrap(), ["007", " 中 ", "b", "c", "😀"], "chunks of {chunk_size}");
    }
}

#[test]
fn a_bad_line_is_named() {
    for chunk_size in 1..12 {
        assert_eq!(read(b"a\r\n\r\nb\xff\r\n", chunk_size), Err(LineError { line: 3, cause: IdError::NotUtf8 }));
    }
}

#[test]
fn the_limit_on_an_id_is_exact_and_an_endless_line_is_refused() {
    assert_eq!(read(&vec![b'a'; MAX_ID_BYTES], 1000).unwrap().len(), 1);
    assert_eq!(read(&vec![b'a'; MAX_ID_BYTES + 1], 1000), Err(LineError { line: 1, cause: IdError::TooLong }));
    let mut lines = IdLines::default();
    assert!((0..100).any(|_| lines.push(&[b'a'; 1000], |_, _| ()).is_err()));
}
