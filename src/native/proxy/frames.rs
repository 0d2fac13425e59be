//! Replies that the proxy writes itself.

use crate::native::resp::write;

pub(super) fn bulk(bytes: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    write::bulk(&mut frame, bytes);
    frame
}

pub(super) fn integer(number: impl itoa::Integer) -> Vec<u8> {
    let mut frame = Vec::new();
    write::header(&mut frame, b':', number);
    frame
}
