use shardwise::text::{Decoder, TextError, decode};

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn each_encoding_gives_the_same_text_in_any_chunks() {
    let marked = "\u{feff}7\r\n用户😀\n😀";
    for file in [marked.into(), utf16(marked, u16::to_le_bytes), utf16(marked, u16::to_be_bytes)] {
        assert_eq!(decode(&file).unwrap(), marked[3..]);
        for size in 1..file.len() {
            let mut decoder = Decoder::default();
            let text: Vec<u8> = file.chunks(size).flat_map(|chunk| decoder.push(chunk).unwrap().to_vec()).collect();
            assert_eq!((&*text, decoder.finish()), (marked.as_bytes(), Ok(())));
        }
    }
    assert_eq!(decode(b"").unwrap(), "");
    assert_eq!(decode(b"BM1007\nMZ1014").unwrap(), "BM1007\nMZ1014");
}

#[test]
fn damaged_text_is_refused_with_its_line() {
    let after_a_line = |rest: &[u8]| [&utf16("\u{feff}a\n", u16::to_le_bytes), rest].concat();
    for rest in [&b"\x3D\xD8b\0"[..], b"\x00\xDE", b"\x3D\xD8", b"b"] {
        assert_eq!(decode(&after_a_line(rest)), Err(TextError::HalfCharacter { line: 2 }));
    }
    assert_eq!(decode(b"a\n\nK\xF6ln"), Err(TextError::NotUtf8 { line: 3 }));
    for unmarked in [utf16("1007\n", u16::to_le_bytes), utf16("中\n", u16::to_be_bytes)] {
        assert_eq!(decode(&unmarked), Err(TextError::ZeroBytes));
    }
}

#[test]
fn a_file_that_is_not_text_is_named() {
    let zip = |first_entry: &str| [&b"PK\x03\x04"[..], &[0; 26], first_entry.as_bytes(), &[0; 64]].concat();
    for (file, message) in [
        (zip("xl/workbook.xml"), "a workbook"),
        ([&b"\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1"[..], &[0; 512]].concat(), "a workbook"),
        (zip("ids.txt"), "a zip archive"),
        (b"\x1F\x8B\x08\0\0\0\0\0".into(), "a gz archive"),
        (b"\x89PNG\r\n\x1A\n\0\0\0\rIHDR".into(), "a png picture"),
        (b"\xFF\xD8\xFF\xE0\0\x10JFIF".into(), "a jpg picture"),
    ] {
        assert!(decode(&file).unwrap_err().to_string().contains(message), "{:?}", decode(&file));
    }
}
