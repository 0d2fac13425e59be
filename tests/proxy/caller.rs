//! A caller that controls its bytes, and shows replies as short text.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

pub struct Caller(BufReader<TcpStream>);

#[derive(Debug, Default)]
pub struct Reply {
    pub bytes: Vec<u8>,
    /// Such as `OK`, `-ERR …`, `nil` or `[a 1]`.
    pub text: String,
    pub items: Vec<Reply>,
}

pub fn pack(words: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    let (mut count, mut body) = (0, Vec::new());
    for word in words {
        let word = word.as_ref();
        body.extend_from_slice(&[format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        count += 1;
    }
    [format!("*{count}\r\n").into_bytes(), body].concat()
}

/// Spaces separate words, and `·` is a space within one.
pub fn words(line: &str) -> Vec<String> {
    line.split(' ').map(|word| word.replace('·', " ")).collect()
}

impl Caller {
    #[track_caller]
    pub fn to(address: &str) -> Self {
        Self::try_to(address).unwrap()
    }

    pub fn try_to(address: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        stream.set_write_timeout(Some(Duration::from_secs(60)))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn socket(&self) -> &TcpStream {
        self.0.get_ref()
    }

    pub fn try_write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes)
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) -> &mut Self {
        self.try_write(bytes).unwrap();
        self
    }

    #[track_caller]
    pub fn send(&mut self, line: &str) -> &mut Self {
        self.write(&pack(words(line)))
    }

    pub fn try_reply(&mut self) -> io::Result<Reply> {
        let mut reply = Reply::default();
        self.0.read_until(b'\n', &mut reply.bytes)?;
        let line = reply.bytes.strip_suffix(b"\r\n").ok_or(ErrorKind::UnexpectedEof)?;
        let (kind, line) = (line[0], String::from_utf8_lossy(&line[1..]).into_owned());
        reply.text = match (kind, line.parse::<usize>()) {
            (b'$' | b'=', Ok(length)) => {
                let start = reply.bytes.len();
                reply.bytes.resize(start + length + 2, 0);
                self.0.read_exact(&mut reply.bytes[start..])?;
                String::from_utf8_lossy(&reply.bytes[start..start + length]).into_owned()
            }
            (b'*' | b'~' | b'>' | b'%', Ok(count)) => {
                for _ in 0..if kind == b'%' { 2 * count } else { count } {
                    let item = self.try_reply()?;
                    reply.bytes.extend_from_slice(&item.bytes);
                    reply.items.push(item);
                }
                format!("[{}]", reply.texts().join(" "))
            }
            (b'$' | b'*' | b'_', _) => "nil".to_owned(),
            (b'-', _) => format!("-{line}"),
            _ => line,
        };
        Ok(reply)
    }

    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        self.try_reply().unwrap()
    }

    #[track_caller]
    pub fn next(&mut self) -> String {
        self.reply().text
    }

    #[track_caller]
    pub fn ask(&mut self, line: &str) -> String {
        self.send(line).next()
    }

    #[track_caller]
    pub fn gets(&mut self, line: &str, expected: &str) -> &mut Self {
        assert_eq!(self.ask(line), expected, "{line}");
        self
    }

    #[track_caller]
    pub fn is_refused(&mut self, line: &str, cause: &str) -> &mut Self {
        let reply = self.ask(line);
        assert!(reply.starts_with('-') && reply.contains(cause), "{line}: {reply}");
        self
    }

    /// Writes all before it reads any.
    #[track_caller]
    pub fn pipeline(&mut self, lines: impl IntoIterator<Item = String>) -> Vec<String> {
        let commands = Vec::from_iter(lines.into_iter().map(|line| pack(words(&line))));
        self.write(&commands.concat());
        commands.iter().map(|_| self.next()).collect()
    }

    /// All that comes until the proxy ends the connection, which it must.
    #[track_caller]
    pub fn last_words(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Reply {
    pub fn texts(&self) -> Vec<String> {
        self.items.iter().map(|item| item.text.clone()).collect()
    }
}
