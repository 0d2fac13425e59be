//! `shardwise exec --batch`: whatever lines have arrived go out together, while a thread reads the next.

use super::{Args, reply};
use crate::context::Context;
use anyhow::{Context as _, Result, bail};
use shardwise::native::redis::Cmd;
use shardwise::native::redis::Value;
use shardwise::native::{Client, Error, words};
use shardwise::text::Decoder;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::ExitCode;
use tokio::sync::mpsc;

const MAX_LINE_BYTES: u64 = 128 * 1024 * 1024;
const MAX_WORDS: usize = 1024 * 1024;
const READ_BUFFER_BYTES: usize = 256 * 1024;
const MAX_LINES_AT_ONCE: usize = 2048;

/// A line's id and command, or what is wrong with it.
type Line = Result<(String, Cmd), Error>;

pub async fn run(args: &Args, context: &Context, client: &Client) -> Result<ExitCode> {
    let (sender, mut batches) = mpsc::channel(2);
    let reader = std::thread::spawn(move || read_lines(&sender));
    let mut printer = Printer { json: context.json, out: Vec::new(), any_failed: false, failure: None };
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
        let mut refusals = refusals.into_iter();
        let print = |result: Result<Value, _>| {
            refusals.by_ref().map_while(|refusal| refusal).for_each(|refusal| printer.print(&Err(refusal)));
            printer.print(&result.map_err(Error::from));
        };
        client.stream_batch(args.read, commands, print).await;
        refusals.flatten().for_each(|refusal| printer.print(&Err(refusal)));
        printer.flush();
        // Unlike a listing that is cut short, this leaves commands unrun, so a closed pipe is a failure.
        if let Some(error) = printer.failure {
            bail!("stopped before the end of the input, since the replies cannot be printed: {error}");
        }
    }
    reader.join().expect("the reader does not panic")?;
    Ok(if printer.any_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

struct Printer {
    json: bool,
    out: Vec<u8>,
    any_failed: bool,
    failure: Option<std::io::Error>,
}

impl Printer {
    fn print(&mut self, result: &Result<Value, Error>) {
        self.any_failed |= result.is_err();
        match result {
            _ if self.json => reply::write_json(&mut self.out, result),
            Ok(value) => reply::write_line(&mut self.out, value),
            Err(error) => _ = writeln!(self.out, "(error) {}", reply::describe(error)),
        }
        if self.out.len() > READ_BUFFER_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.failure = self.failure.take().or_else(|| std::io::stdout().write_all(&self.out).err());
        self.out.clear();
    }
}

/// Standard input as UTF-8, also when PowerShell has made it UTF-16.
#[derive(Default)]
struct Input {
    decoder: Decoder,
    text: std::collections::VecDeque<u8>,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        while self.text.is_empty() {
            let length = std::io::stdin().read(buffer)?;
            if length == 0 {
                return self.decoder.finish().map(|()| 0).map_err(std::io::Error::other);
            }
            self.text.extend(&*self.decoder.push(&buffer[..length]).map_err(std::io::Error::other)?);
        }
        self.text.read(buffer)
    }
}

fn read_lines(batches: &mpsc::Sender<Vec<Line>>) -> Result<()> {
    let mut input = BufReader::with_capacity(READ_BUFFER_BYTES, Input::default());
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
        Some(_) if command.args_iter().len() > MAX_WORDS => {}
        Some(_) => _ = command.arg(word),
    })?;
    match id {
        _ if command.args_iter().len() > MAX_WORDS => Err("the command has more than the limit of 1,048,576 words"),
        Some(Ok(id)) if command.args_iter().len() > 0 => Ok((id, command)),
        Some(Err(_)) => Err("the id is not UTF-8 text"),
        _ => Err("write an id and then a command"),
    }
}
