//! Copies a big key a piece at a time, so that neither server stalls on it.
//!
//! If the key is written meanwhile the pieces need not fit together, but then the tracker has it copied again.

use super::courier::{Courier, Parcel, Remark, SHIPMENT_BYTES, Shipment, restore};
use crate::native::Result;
use crate::native::admin::expiry::{self, Expiry};
use crate::native::net::parse;
use crate::native::resp::write::Commands;
use crate::native::resp::{Item, Reader};
use bytes::Bytes;

/// The first piece is small, since elements may be huge. Later ones grow to fill a shipment.
const FIRST_ELEMENTS: u64 = 8;
const MOST_ELEMENTS: u64 = 1000;
/// About what Redis spends on an element beside its bytes.
const ELEMENT_OVERHEAD: u64 = 48;

struct Pieces<'a> {
    courier: &'a Courier<'a>,
    parcel: &'a Parcel,
    /// The next shipment so far.
    commands: Commands,
    elements: u64,
    bytes: u64,
}

pub(super) async fn carry(courier: &Courier<'_>, parcel: Parcel, size: u64) -> Result<Remark> {
    let key = &parcel.key[..];
    let kind: String = parse(&courier.reader().exchange(Commands::of(&[b"TYPE", key])).await?)?;
    let mut pieces = Pieces {
        courier,
        parcel: &parcel,
        commands: courier.open([&parcel].into_iter()),
        elements: FIRST_ELEMENTS,
        bytes: 0,
    };
    if kind != "none" || courier.deletes {
        pieces.commands.add(&[b"UNLINK", key]);
    }
    let mut changes_in_silence = false;
    match kind.as_str() {
        "none" => {}
        "string" => pieces.string().await?,
        "list" => pieces.list(size).await?,
        "set" => pieces.scanned(b"SSCAN", b"SADD").await?,
        "zset" => pieces.scanned(b"ZSCAN", b"ZADD").await?,
        "hash" => pieces.scanned(b"HSCAN", b"HSET").await?,
        _ => {
            let dump = courier.reader().exchange(Commands::of(&[b"DUMP", key])).await?;
            changes_in_silence = restore(&mut pieces.commands, key, &dump, Expiry::Never, None)?.is_some();
            let length = dump.len() as u64;
            drop(dump);
            // The server holds the dump and the key at once.
            pieces.ship(size + length).await?;
        }
    }
    match expiry::read(courier.reader(), [key].into_iter()).await?[0] {
        Expiry::At(at) => _ = pieces.commands.add(&[b"PEXPIREAT", key, at.to_string().as_bytes()]),
        Expiry::Gone if kind != "none" => _ = pieces.commands.add(&[b"UNLINK", key]),
        _ => {}
    }
    pieces.ship(0).await?;
    let bytes = if size == 0 { pieces.bytes } else { size };
    Ok(Remark { parcel, bytes, changes_in_silence })
}

impl Pieces<'_> {
    async fn ship(&mut self, bytes: u64) -> Result<()> {
        let commands = std::mem::replace(&mut self.commands, crate::native::admin::lock::transaction());
        self.bytes += bytes;
        self.courier
            .ship(Shipment { target: self.parcel.passage.to, commands, bytes, sole_key: Some(self.parcel.key.clone()) })
            .await
    }

    /// Gives `None` if the key has become another type.
    async fn ask(&self, command: &[u8], arguments: &[&[u8]]) -> Result<Option<Bytes>> {
        let mut question = Commands::default();
        question.add_with(&[command, &self.parcel.key], arguments.iter().copied());
        match self.courier.reader().exchange(question).await? {
            frame if frame.starts_with(b"-WRONGTYPE") => Ok(None),
            frame if frame.starts_with(b"-") => parse::<()>(&frame).map(|()| None),
            frame => Ok(Some(frame)),
        }
    }

    /// A key that keeps growing is copied only as far as it reached at the start.
    async fn length(&self, command: &[u8]) -> Result<u64> {
        self.ask(command, &[]).await?.map_or(Ok(0), |frame| parse(&frame))
    }

    async fn string(&mut self) -> Result<()> {
        for start in (0..self.length(b"STRLEN").await?.max(1)).step_by(SHIPMENT_BYTES as usize) {
            let range = [start, start + SHIPMENT_BYTES - 1].map(|end| end.to_string());
            let Some(frame) = self.ask(b"GETRANGE", &range.each_ref().map(|end| end.as_bytes())).await? else { break };
            self.commands.add(&[b"APPEND", &self.parcel.key, Reader(&frame).text()]);
            self.ship(frame.len() as u64).await?;
        }
        Ok(())
    }

    async fn list(&mut self, size: u64) -> Result<()> {
        let (length, mut start) = (self.length(b"LLEN").await?, 0);
        // A list is read in order, so small elements so far say nothing of those to come. The average does.
        let most_elements = (length * SHIPMENT_BYTES / size.max(1)).max(1);
        while start < length {
            self.elements = self.elements.min(most_elements);
            let range = [start, start + self.elements - 1].map(|end| end.to_string());
            start += self.elements;
            let Some(frame) = self.ask(b"LRANGE", &range.each_ref().map(|end| end.as_bytes())).await? else { break };
            self.add(b"RPUSH", &strings(Reader(&frame)), 0).await?;
        }
        Ok(())
    }

    async fn scanned(&mut self, scan: &[u8], add: &[u8]) -> Result<()> {
        let (mut cursor, mut may_expire) = (b"0".to_vec(), add == b"HSET");
        loop {
            let Some(frame) = self.ask(scan, &[&cursor, b"COUNT", self.elements.to_string().as_bytes()]).await? else {
                return Ok(());
            };
            let mut reader = Reader(&frame);
            reader.count();
            cursor = reader.text().to_vec();
            let mut items = strings(reader);
            if add == b"ZADD" {
                items.as_chunks_mut::<2>().0.iter_mut().for_each(|member_and_score| member_and_score.reverse());
            }
            let expiries = if may_expire && !items.is_empty() {
                self.field_expiries(&items).await?
            } else {
                Some(Commands::default())
            };
            may_expire &= expiries.is_some();
            self.add_then(add, &items, ELEMENT_OVERHEAD, expiries.unwrap_or_default()).await?;
            if cursor == b"0" {
                return Ok(());
            }
        }
    }

    /// The commands that give a hash's fields their expiries, or `None` if the server has no such thing.
    async fn field_expiries(&self, fields_and_values: &[&[u8]]) -> Result<Option<Commands>> {
        let (key, fields) = (&self.parcel.key[..], || fields_and_values.iter().step_by(2).copied());
        let (mut question, mut commands) = (Commands::default(), Commands::default());
        question.add_with(&[b"HPEXPIRETIME", key, b"FIELDS", fields().len().to_string().as_bytes()], fields());
        let frame = self.courier.reader().exchange(question).await?;
        let mut reader = Reader(&frame);
        if frame.starts_with(b"-ERR unknown command") || frame.starts_with(b"-WRONGTYPE") {
            return Ok(None);
        } else if reader.count() == 0 {
            parse::<()>(&frame)?;
        }
        for field in fields() {
            match reader.item() {
                Item::Integer(at @ 0..) => {
                    _ = commands.add(&[b"HPEXPIREAT", key, at.to_string().as_bytes(), b"FIELDS", b"1", field])
                }
                Item::Integer(-2) => _ = commands.add(&[b"HDEL", key, field]),
                _ => {}
            }
        }
        Ok(Some(commands))
    }

    async fn add(&mut self, command: &[u8], items: &[&[u8]], overhead: u64) -> Result<()> {
        self.add_then(command, items, overhead, Commands::default()).await
    }

    async fn add_then(&mut self, command: &[u8], items: &[&[u8]], overhead: u64, after: Commands) -> Result<()> {
        if items.is_empty() {
            return Ok(());
        }
        self.commands.add_with(&[command, &self.parcel.key], items.iter().copied());
        self.commands.bytes.extend(after.bytes);
        self.commands.count += after.count;
        let bytes: u64 = items.iter().map(|item| item.len() as u64 + overhead + 2).sum();
        self.elements = (self.elements * SHIPMENT_BYTES / bytes).clamp(1, MOST_ELEMENTS.min(self.elements * 4));
        self.ship(bytes).await
    }
}

fn strings(mut reader: Reader<'_>) -> Vec<&[u8]> {
    (0..reader.count()).map(|_| reader.text()).collect()
}
