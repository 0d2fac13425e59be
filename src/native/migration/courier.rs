//! Reads keys from a source, and packs them as transactions that make their targets' copies equal.

use super::fading::Fading;
use super::server::Server;
use crate::native::admin::expiry::Expiry;
use crate::native::admin::lock::transaction;
use crate::native::admin::scan::SMALL_KEY_BYTES;
use crate::native::guard::deployment::Passage;
use crate::native::guard::slots::FIRST_PINNED_SLOT;
use crate::native::net::{Connection, parse};
use crate::native::resp::write::Commands;
use crate::native::resp::{Item, Reader};
use crate::native::{Error, Result};
use bytes::Bytes;
use std::sync::Arc;
use tokio::sync::mpsc;

/// One transaction holds about this much memory, which keeps either server busy for a millisecond or two.
pub(super) const SHIPMENT_BYTES: u64 = SMALL_KEY_BYTES;

/// The first byte of a dump, for strings, lists, sets, sorted sets and hashes in all their encodings. Any other type is a
/// stream or a module's, and may change without the tracker's knowing.
const TRACKED_TYPES: [u8; 20] = [0, 1, 2, 3, 4, 5, 9, 10, 11, 12, 13, 14, 16, 17, 18, 20, 22, 23, 24, 25];

#[derive(Debug, Clone)]
pub(super) struct Parcel {
    pub key: Bytes,
    pub passage: Passage,
}

impl Parcel {
    pub fn is_pinned(&self) -> bool {
        self.passage.slot >= FIRST_PINNED_SLOT
    }
}

/// A transaction for one target.
pub(super) struct Shipment {
    pub target: usize,
    pub commands: Commands,
    /// The memory that it will take there.
    pub bytes: u64,
    /// The key, if it holds only one, or part of one.
    pub sole_key: Option<Bytes>,
}

/// What copying a key has shown about it.
pub(super) struct Remark {
    pub parcel: Parcel,
    pub bytes: u64,
    pub changes_in_silence: bool,
}

pub(super) struct Courier<'a> {
    pub source: &'a Server,
    pub shipments: mpsc::Sender<Shipment>,
    /// Whether no key had an expiry when tracking began, so that asking for each can be spared.
    pub nothing_expires: bool,
    /// Whether keys carry a count of their uses, which only a dump can take along.
    pub counts_uses: bool,
    /// Whether a key that has gone from the source must go from its target.
    pub deletes: bool,
    /// The set on the target that lists the copies of this source's pinned keys.
    pub journal: Vec<u8>,
    /// Whether the last shipment held only strings, so that the next is likely to.
    pub expects_strings: bool,
    pub fading: Option<Arc<Fading>>,
    /// Big keys, and those that change in silence.
    pub remarks: Vec<Remark>,
}

impl Courier<'_> {
    pub fn reader(&self) -> &Connection {
        &self.source.reader
    }

    pub async fn ship(&self, shipment: Shipment) -> Result<()> {
        self.shipments.send(shipment).await.map_err(|_| Error::Unavailable("the copy has stopped".to_owned()))
    }

    /// A transaction for these keys' target. It notes pinned ones in the journal, since nothing else marks them as copies.
    pub fn open<'p>(&self, parcels: impl Iterator<Item = &'p Parcel>) -> Commands {
        let (mut commands, pinned) = (transaction(), Vec::from_iter(parcels.filter(|parcel| parcel.is_pinned())));
        if !pinned.is_empty() {
            commands.add_with(&[b"SADD", &self.journal], pinned.iter().map(|parcel| &parcel.key[..]));
        }
        commands
    }
}

/// Adds the command that restores a reply to `DUMP`, and says whether the key can change in silence. `None` if it has gone.
pub(super) fn restore(
    commands: &mut Commands,
    key: &[u8],
    dump: &[u8],
    expiry: Expiry,
    uses: Option<u8>,
) -> Result<Option<bool>> {
    let (Item::Bulk(payload), Some(at)) = (Reader(dump).item(), expiry.milliseconds()) else {
        return if dump.starts_with(b"-") { parse::<()>(dump).map(|()| None) } else { Ok(None) };
    };
    let (mut at_text, mut uses_text) = (itoa::Buffer::new(), itoa::Buffer::new());
    let start: [&[u8]; 6] = [b"RESTORE", key, at_text.format(at).as_bytes(), payload, b"REPLACE", b"ABSTTL"];
    let frequency = uses.map(|uses| [b"FREQ", uses_text.format(uses).as_bytes()]);
    commands.bytes.reserve(payload.len() + key.len() + 512);
    commands.add_with(&start, frequency.as_ref().map_or(&[][..], |frequency| frequency).iter().copied());
    Ok(Some(payload.first().is_none_or(|kind| !TRACKED_TYPES.contains(kind))))
}
