//! Words on a line, quoted as redis-cli quotes them.

/// Calls `word` with each word. In double quotes `\n`, `\r`, `\t`, `\b`, `\a` and `\xHH` are escapes, and in single quotes
/// only `\'` is.
pub fn split(line: &[u8], mut word: impl FnMut(&[u8])) -> Result<(), &'static str> {
    let mut rest = line.trim_ascii_start();
    while !rest.is_empty() {
        let plain =
            rest.iter().position(|byte| byte.is_ascii_whitespace() || b"\"'".contains(byte)).unwrap_or(rest.len());
        let start;
        (start, rest) = rest.split_at(plain);
        match rest.first() {
            Some(&quote @ (b'"' | b'\'')) => {
                let mut text = start.to_vec();
                rest = unquote(&rest[1..], quote, &mut text)?;
                if rest.first().is_some_and(|next| !next.is_ascii_whitespace()) {
                    return Err("a closing quote must be followed by a space");
                }
                word(&text);
            }
            _ => word(start),
        }
        rest = rest.trim_ascii_start();
    }
    Ok(())
}

/// Appends what stands before the closing quote, and gives what follows it.
fn unquote<'a>(mut rest: &'a [u8], quote: u8, text: &mut Vec<u8>) -> Result<&'a [u8], &'static str> {
    let from_hex = |digits: [u8; 2]| u8::from_str_radix(str::from_utf8(&digits).ok()?, 16).ok();
    loop {
        let (byte, length) = match (quote, rest) {
            (_, []) => return Err("a quote is not closed"),
            (_, [first, after @ ..]) if *first == quote => return Ok(after),
            (b'"', &[b'\\', b'x', high, low, ..]) if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
                (from_hex([high, low]).unwrap_or_default(), 4)
            }
            (b'"', [b'\\', escaped, ..]) => match escaped {
                b'n' => (b'\n', 2),
                b'r' => (b'\r', 2),
                b't' => (b'\t', 2),
                b'b' => (0x08, 2),
                b'a' => (0x07, 2),
                other => (*other, 2),
            },
            (_, [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, [first, ..]) => (*first, 1),
        };
        text.push(byte);
        rest = &rest[length..];
    }
}

/// Appends bytes as one quoted word that [`split`] reads back, with nothing in it that a terminal would act on.
pub fn quote(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let mut buffer = [0; 4];
            let encoded = character.encode_utf8(&mut buffer).as_bytes();
            if character.is_control() || character == '"' || character == '\\' {
                out.extend(encoded.escape_ascii());
            } else {
                out.extend_from_slice(encoded);
            }
        }
        out.extend(chunk.invalid().escape_ascii());
    }
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &[u8]) -> Result<Vec<Vec<u8>>, &'static str> {
        let mut words = Vec::new();
        split(line, |word| words.push(word.to_vec())).map(|()| words)
    }

    #[test]
    fn quoting_follows_redis_cli() {
        let expected: [&[u8]; 6] = [b"a", b"b c", b"\x00\xff\n\"", b"it's \\n", b"", b"xy z"];
        assert_eq!(words(br#" a  "b c" "\x00\xFf\n\"" 'it\'s \n' "" x"y z" "#).unwrap(), expected);
        assert!(words(b"a \"b").is_err() && words(b"'a'b").is_err() && words(b"\"a\\").is_err());
    }

    #[test]
    fn any_line_splits_or_is_refused_and_any_bytes_survive_quoting() {
        let mut rng = fastrand::Rng::with_seed(8);
        let alphabet = b"\"\"''\\\\x0aF n\t\r\n\0\x1b\xc2\x9b\xe4\xb8\xad\xff";
        for _ in 0..50_000 {
            let bytes: Vec<u8> = (0..rng.usize(..12)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
            assert!(words(&bytes).unwrap_or_default().concat().len() <= bytes.len());
            let mut quoted = Vec::new();
            quote(&mut quoted, &bytes);
            assert!(!str::from_utf8(&quoted).unwrap().contains(char::is_control));
            assert_eq!(words(&quoted), Ok(vec![bytes]));
        }
    }
}
