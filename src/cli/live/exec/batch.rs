//! `shardwise exec --batch`: whatever lines have arrived go out together, while a thread reads the next.

use super::{Args, reply, words};
use crate::context::{Context, decoded};
use anyhow::{Context as _, Result, bail};
use shardwise::native::redis::Cmd;
use shardwise::native::{Client, Error};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::ExitCode;
use tokio::sync::mpsc;

const MAX_LINE_BYTES: u64 = 128 * 1024 * 1024;
const READ_BUFFER_BYTES: usize = 256 * 1024;
const MAX_LINES_AT_ONCE: usize = 2048;

/// A line's id and command, or what is wrong with it.
type Line = Result<(String, Cmd), Error>;

pub async fn run(args: &Args, context: &Context, client: &Client) -> Result<ExitCode> {
    let (sender, mut batches) = mpsc::channel(2);
    let reader = std::thread::spawn(move || read_lines(&sender));
    let (mut out, mut any_failed) = (Vec::new(), false);
    while let Some(lines) = batches.recv().await {
        let (mut commands, mut refusals) = (Vec::with_capacity(lines.len()), Vec::with_capacity(lines.len()));
        for line in lines {
            let command = async {
                let (id, command) = line?;
                let command = args.encode_keys(client, &id, command).await?;
                Ok((id, command))
            };
            refusals.push(command.await.map(|command| commands.push(command)).err());
        }
        let results = if args.read { client.read_batch(commands).await } else { client.write_batch(commands).await };
        let mut results = results.into_iter().map(|result| result.map_err(Error::from));
        for result in refusals.into_iter().filter_map(|refusal| refusal.map(Err).or_else(|| results.next())) {
            any_failed |= result.is_err();
            match &result {
                _ if context.json => reply::write_json(&mut out, &result),
                Ok(value) => reply::write_line(&mut out, value),
                Err(error) => writeln!(out, "(error) {}", reply::describe(error))?,
            }
        }
        // Unlike a listing that is cut short, this leaves commands unrun, so a closed pipe is a failure.
        if let Err(error) = std::io::stdout().write_all(&out) {
            bail!("stopped before the end of the input, since the replies cannot be printed: {error}");
        }
        out.clear();
    }
    reader.join().expect("the reader does not panic")?;
    Ok(if any_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn read_lines(batches: &mpsc::Sender<Vec<Line>>) -> Result<()> {
    let mut input = BufReader::with_capacity(READ_BUFFER_BYTES, decoded(std::io::stdin().lock()));
    let (mut text, mut lines, mut batch_bytes) = (Vec::new(), Vec::new(), 0);
    for number in 1u64.. {
        text.clear();
        let length =
            input.by_ref().take(MAX_LINE_BYTES + 2).read_until(b'\n', &mut text).context("cannot read stdin")?;
        let is_too_long = text.trim_ascii_end().len() as u64 > MAX_LINE_BYTES
            || length as u64 > MAX_LINE_BYTES + 1 && !text.ends_with(b"\n");
        // Files that are joined with `cat` keep their byte order marks.
        let line = text.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&text);
        if !is_too_long && !line.trim_ascii().is_empty() {
            lines.push(parse_line(line).map_err(|cause| Error::Refused(format!("line {number}: {cause}"))));
            batch_bytes += length;
        }
        let would_wait = !input.buffer().contains(&b'\n');
        if is_too_long || would_wait || lines.len() == MAX_LINES_AT_ONCE || batch_bytes >= READ_BUFFER_BYTES {
            batch_bytes = 0;
            if batches.blocking_send(std::mem::take(&mut lines)).is_err() || length == 0 {
                break;
            }
        }
        if is_too_long {
            bail!("line {number} is longer than the limit of {MAX_LINE_BYTES} bytes; nothing from there on was run");
        }
    }
    Ok(())
}

fn parse_line(line: &[u8]) -> Result<(String, Cmd), &'static str> {
    let (mut id, mut command) = (None, Cmd::with_capacity(4, line.len()));
    words::split(line, |word| match id {
        None => id = Some(String::from_utf8(word.to_vec())),
        Some(_) => _ = command.arg(word),
    })?;
    match id {
        Some(Ok(id)) if command.args_iter().len() > 0 => Ok((id, command)),
        Some(Err(_)) => Err("the id is not UTF-8 text"),
        _ => Err("write an id and then a command"),
    }
}
