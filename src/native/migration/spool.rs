//! The names of the keys that have been copied, kept for the trim so that it need not scan again.

use bytes::Bytes;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use tempfile::SpooledTempFile;

/// All sources together keep this much in memory, and the rest in temporary files.
const MEMORY_BYTES: usize = 16 * 1024 * 1024;
/// A copy that is kept in step for days names the same keys over and over.
const MAX_BYTES: u64 = 4 << 30;

/// Empty once it has failed or outgrown its limit. The trim then scans.
pub(super) struct Spool(Option<(BufWriter<SpooledTempFile>, u64)>);

impl Spool {
    pub fn new(sources: usize) -> Self {
        Self(Some((BufWriter::new(SpooledTempFile::new(MEMORY_BYTES / 2 / sources.max(1))), 0)))
    }

    pub fn push(&mut self, key: &[u8]) {
        self.0.take_if(|(file, bytes)| {
            *bytes += key.len() as u64 + 4;
            *bytes > MAX_BYTES
                || file.write_all(&(key.len() as u32).to_le_bytes()).and_then(|()| file.write_all(key)).is_err()
        });
    }

    pub fn into_names(self) -> Option<Names> {
        let mut file = self.0?.0.into_inner().ok()?;
        file.rewind().ok().map(|()| Names(BufReader::new(file)))
    }
}

pub(super) struct Names(BufReader<SpooledTempFile>);

impl Names {
    /// Up to this many more. None are left when it gives none.
    pub fn next_page(&mut self, most: usize) -> io::Result<Vec<Bytes>> {
        let (mut page, mut text) = (Vec::with_capacity(most), bytes::BytesMut::with_capacity(32 * most));
        while page.len() < most && !io::BufRead::fill_buf(&mut self.0)?.is_empty() {
            let mut length = [0; 4];
            self.0.read_exact(&mut length)?;
            text.resize(u32::from_le_bytes(length) as usize, 0);
            self.0.read_exact(&mut text)?;
            page.push(text.split().freeze());
        }
        Ok(page)
    }
}
