//! Writes frames.

pub(crate) const OK: &[u8] = b"+OK\r\n";
pub(crate) const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
pub(crate) const EXEC: &[u8] = b"*1\r\n$4\r\nEXEC\r\n";

#[inline]
pub(crate) fn header(out: &mut Vec<u8>, kind: u8, number: impl itoa::Integer) {
    out.push(kind);
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.extend_from_slice(b"\r\n");
}

#[inline]
pub(crate) fn array(out: &mut Vec<u8>, count: usize) {
    header(out, b'*', count);
}

#[inline]
pub(crate) fn bulk(out: &mut Vec<u8>, bytes: &[u8]) {
    header(out, b'$', bytes.len());
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}

/// An array of strings, which is also how a command is sent.
#[inline]
pub(crate) fn strings(out: &mut Vec<u8>, strings: &[&[u8]]) {
    array(out, strings.len());
    strings.iter().for_each(|string| bulk(out, string));
}

/// A line break in the text would end the frame, and let the rest pass for another.
#[cfg(any(test, feature = "proxy"))]
pub(crate) fn error(text: &str) -> Vec<u8> {
    format!("-{}\r\n", text.replace(['\r', '\n'], " ")).into_bytes()
}

/// Commands to send together.
#[derive(Debug, Default, Clone)]
pub(crate) struct Commands {
    pub bytes: Vec<u8>,
    pub count: usize,
}

impl Commands {
    pub fn of(arguments: &[&[u8]]) -> Self {
        let mut commands = Self::default();
        commands.add(arguments);
        commands
    }

    #[inline]
    pub fn add(&mut self, arguments: &[&[u8]]) -> &mut Self {
        strings(&mut self.bytes, arguments);
        self.count += 1;
        self
    }

    /// Adds a command whose first arguments are `start`.
    pub fn add_with<'a>(&mut self, start: &[&[u8]], rest: impl ExactSizeIterator<Item = &'a [u8]>) -> &mut Self {
        array(&mut self.bytes, start.len() + rest.len());
        start.iter().for_each(|argument| bulk(&mut self.bytes, argument));
        rest.for_each(|argument| bulk(&mut self.bytes, argument));
        self.count += 1;
        self
    }

    /// Adds a command that is already in the protocol.
    pub fn add_packed(&mut self, command: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(command);
        self.count += 1;
        self
    }
}

/// What a command gives that has waited in vain, and a transaction that was aborted.
pub(crate) fn null_array(protocol: super::Protocol) -> &'static [u8] {
    if protocol == super::Protocol::Resp3 { b"_\r\n" } else { b"*-1\r\n" }
}

#[cfg(feature = "proxy")]
pub(crate) fn null(protocol: super::Protocol) -> &'static [u8] {
    if protocol == super::Protocol::Resp3 { b"_\r\n" } else { b"$-1\r\n" }
}
