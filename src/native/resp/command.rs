//! A command's bytes, and where its arguments lie in them.

use super::{Malformed, length_at, write};
use smallvec::SmallVec;

type Spans = SmallVec<[(usize, usize); 6]>;

/// A whole command as it is sent. Its name is argument 0.
#[derive(Clone, Copy)]
pub(crate) struct Command<'a> {
    pub bytes: &'a [u8],
    spans: &'a [(usize, usize)],
}

impl<'a> Command<'a> {
    pub fn len(self) -> usize {
        self.spans.len()
    }

    /// Empty past the last argument.
    #[inline]
    pub fn argument(self, position: usize) -> &'a [u8] {
        self.spans.get(position).map_or(&[], |&(start, end)| &self.bytes[start..end])
    }

    pub fn arguments(self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        self.spans.iter().map(move |&(start, end)| &self.bytes[start..end])
    }

    /// Whether the argument at this position is this word, in any letter case.
    pub fn has(self, position: usize, word: &str) -> bool {
        self.argument(position).eq_ignore_ascii_case(word.as_bytes())
    }

    pub fn number<T: std::str::FromStr>(self, position: usize) -> Option<T> {
        str::from_utf8(self.argument(position)).ok()?.parse().ok()
    }

    /// The start of an argument in upper case, safe to print.
    pub fn word(self, position: usize) -> String {
        let word = self.argument(position);
        word[..word.len().min(64)].to_ascii_uppercase().escape_ascii().to_string()
    }

    /// The same command with some arguments replaced.
    pub fn replacing(self, replacements: &[(usize, Vec<u8>)]) -> OwnedCommand {
        let argument =
            |(position, old)| replacements.iter().find(|(at, _)| *at == position).map_or(old, |new| &new.1[..]);
        OwnedCommand::new(self.arguments().enumerate().map(argument))
    }

    #[cfg(feature = "proxy")]
    pub fn to_owned(self) -> OwnedCommand {
        OwnedCommand { bytes: self.bytes.to_vec(), spans: self.spans.into() }
    }
}

#[derive(Clone, Default)]
pub(crate) struct OwnedCommand {
    bytes: Vec<u8>,
    spans: Spans,
}

impl OwnedCommand {
    pub fn new(arguments: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>) -> Self {
        let (mut command, arguments) = (Self::default(), arguments.into_iter());
        write::array(&mut command.bytes, arguments.len());
        for argument in arguments {
            write::bulk(&mut command.bytes, argument.as_ref());
            let end = command.bytes.len() - 2;
            command.spans.push((end - argument.as_ref().len(), end));
        }
        command
    }

    /// Becomes a command of redis-rs, keeping its memory.
    pub fn load(&mut self, command: &redis::Cmd) {
        self.bytes.clear();
        command.write_packed_command(&mut self.bytes);
        let mut parser = Parser { spans: std::mem::take(&mut self.spans), ..Parser::default() };
        _ = parser.parse(&self.bytes, Limits::NONE);
        self.spans = parser.spans;
    }

    #[inline]
    pub fn borrow(&self) -> Command<'_> {
        Command { bytes: &self.bytes, spans: &self.spans }
    }
}

impl From<&redis::Cmd> for OwnedCommand {
    fn from(command: &redis::Cmd) -> Self {
        let mut owned = Self::default();
        owned.load(command);
        owned
    }
}

/// The most that one command may hold.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub arguments: usize,
    pub bytes: usize,
}

impl Limits {
    const NONE: Self = Self { arguments: usize::MAX, bytes: usize::MAX };
}

/// Finds the arguments of a command that is an array of strings. It keeps its place while the command is incomplete.
#[derive(Debug, Default)]
pub(crate) struct Parser {
    spans: Spans,
    arguments_left: usize,
    /// Where the next argument starts, or 0 between commands.
    at: usize,
    expected_length: usize,
}

impl Parser {
    /// Gives the command that `bytes` starts with, once all of it is there. It may have no arguments at all.
    #[inline]
    pub fn parse<'a>(&'a mut self, bytes: &'a [u8], limits: Limits) -> Result<Option<Command<'a>>, Malformed> {
        if self.at == 0 {
            let header = length_at(bytes, 1).map_err(|_| Malformed("invalid multibulk length"))?;
            let Some((count, after)) = header else { return Ok(None) };
            self.arguments_left = usize::try_from(count).unwrap_or(0);
            if self.arguments_left > limits.arguments {
                return Err(Malformed("the command has more arguments than the limit"));
            }
            self.spans.clear();
            self.at = after;
        }
        while self.arguments_left > 0 {
            match bytes.get(self.at) {
                Some(b'$') => {}
                Some(_) => return Err(Malformed("expected '$', since every argument is a string")),
                None => return Ok(None),
            }
            let header = length_at(bytes, self.at + 1).map_err(|_| Malformed("invalid bulk length"))?;
            let Some((length, start)) = header else { return Ok(None) };
            let end = start.saturating_add(usize::try_from(length).map_err(|_| Malformed("invalid bulk length"))?);
            if end > limits.bytes {
                return Err(Malformed("the command is larger than the limit"));
            }
            match bytes.get(end..end.saturating_add(2)) {
                Some(b"\r\n") => {}
                Some(_) => return Err(Malformed("a string is longer than its length says")),
                None => {
                    self.expected_length = end.saturating_add(2);
                    return Ok(None);
                }
            }
            self.spans.push((start, end));
            (self.at, self.arguments_left) = (end + 2, self.arguments_left - 1);
        }
        self.expected_length = 0;
        Ok(Some(Command { bytes: &bytes[..std::mem::take(&mut self.at)], spans: &self.spans }))
    }

    /// The least that the incomplete command will measure.
    #[cfg(feature = "proxy")]
    pub fn expected_length(&self) -> usize {
        self.expected_length
    }

    /// Gives back the memory that a long command has left it with.
    #[cfg(feature = "proxy")]
    pub fn shrink(&mut self) {
        if self.at == 0 {
            self.spans = Spans::new();
        }
    }

    /// The memory that it holds for the arguments so far.
    #[cfg(feature = "proxy")]
    pub fn memory(&self) -> usize {
        self.spans.capacity() * size_of::<(usize, usize)>()
    }
}
