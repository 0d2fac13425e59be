//! Reads ids from a file or stdin, in constant memory.

use crate::context::decoded;
use anyhow::{Context as _, Result};
use shardwise::ids::IdLines;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

const CHUNK_BYTES: usize = 64 * 1024;

/// What a command does with the ids of a file.
pub trait IdSink {
    /// Takes an id's UTF-8 bytes and its hash.
    fn add(&mut self, id: &[u8], hash: u32);

    /// Called before each wait for more input, and at the end.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

pub fn read_ids(path: &Path, sink: &mut impl IdSink) -> Result<()> {
    let name = path.display().to_string();
    let input = open(path).with_context(|| format!("cannot read {name}"))?;
    let (mut input, mut lines, mut chunk) = (input, IdLines::default(), vec![0; CHUNK_BYTES]);
    loop {
        let length = input.read(&mut chunk).with_context(|| format!("cannot read {name}"))?;
        let visit = |id: &[u8], hash| sink.add(id, hash);
        let result = if length == 0 { lines.finish(visit) } else { lines.push(&chunk[..length], visit) };
        sink.flush()?;
        result.with_context(|| name.clone())?;
        if length == 0 {
            return Ok(());
        }
    }
}

fn open(path: &Path) -> std::io::Result<Box<dyn Read>> {
    if path != Path::new("-") {
        return Ok(Box::new(decoded(File::open(path)?)));
    }
    // The decoder waits for three bytes, which would hold up the answer to a first line of two.
    let mut stdin = BufReader::new(std::io::stdin());
    Ok(if stdin.fill_buf()?.is_ascii() { Box::new(stdin) } else { Box::new(decoded(stdin)) })
}
