//! Packs small keys into shipments, many to each, and leaves big ones to `pieces`.

use super::courier::{Courier, Parcel, Remark, SHIPMENT_BYTES, Shipment, restore};
use super::pieces;
use crate::native::Result;
use crate::native::admin::expiry::{self, Expiry};
use crate::native::admin::scan::{Size, sizes, string_sizes};
use crate::native::net::parse;
use crate::native::resp::write::Commands;
use crate::native::resp::{Item, Reader};

impl Courier<'_> {
    /// Gives how many of the keys exist.
    pub async fn carry(&mut self, mut parcels: Vec<Parcel>) -> Result<u64> {
        parcels.sort_by_key(|parcel| parcel.passage.to);
        let sizes = self.measure(&Vec::from_iter(parcels.iter().map(|parcel| &parcel.key[..]))).await?;
        let existing = sizes.iter().filter(|&&size| size != Size::Gone).count() as u64;
        let (mut small, mut small_bytes) = (Vec::<(Parcel, u64)>::with_capacity(parcels.len()), 0);
        for (parcel, size) in parcels.into_iter().zip(sizes) {
            if size == Size::Unknown || size.bytes() > SHIPMENT_BYTES {
                let remark = pieces::carry(self, parcel, size.bytes()).await?;
                self.remarks
                    .extend(Some(remark).filter(|remark| remark.changes_in_silence || remark.bytes > SHIPMENT_BYTES));
                continue;
            }
            if small.first().is_some_and(|(first, _)| {
                first.passage.to != parcel.passage.to || small_bytes + size.bytes() > SHIPMENT_BYTES
            }) {
                self.carry_small(&small, std::mem::take(&mut small_bytes)).await?;
                small.clear();
            }
            small_bytes += size.bytes();
            small.push((parcel, size.bytes()));
        }
        if !small.is_empty() {
            self.carry_small(&small, small_bytes).await?;
        }
        Ok(existing)
    }

    async fn measure(&self, keys: &[&[u8]]) -> Result<Vec<Size>> {
        if self.expects_strings
            && let Some(sizes) = string_sizes(self.reader(), keys).await?
        {
            return Ok(sizes);
        }
        sizes(self.reader(), keys.iter().copied()).await
    }

    /// Strings go by `MGET` and `MSET`, which cost a fraction of `DUMP` and `RESTORE`.
    async fn carry_small(&mut self, parcels: &[(Parcel, u64)], bytes: u64) -> Result<()> {
        let keys = Vec::from_iter(parcels.iter().map(|(parcel, _)| &parcel.key[..]));
        let mut read = Commands::default();
        if !self.counts_uses {
            read.add_with(&[b"MGET"], keys.iter().copied());
        }
        let values = self.reader().exchange(read);
        let expiries = match self.nothing_expires {
            true => vec![Expiry::Never; keys.len()],
            false => expiry::read(self.reader(), keys.iter().copied()).await?,
        };
        let values = values.await?;
        let mut reader = Reader(&values);
        if reader.count() == 0 && !values.is_empty() {
            parse::<()>(&values)?;
        }
        let mut commands = self.open(parcels.iter().map(|(parcel, _)| parcel));
        commands.bytes.reserve(values.len() + keys.iter().map(|key| key.len() + 16).sum::<usize>() + 256);
        let (mut lasting, mut others, mut gone) = (Vec::with_capacity(2 * keys.len()), Vec::new(), Vec::new());
        for (position, (&key, &expiry)) in keys.iter().zip(&expiries).enumerate() {
            if let (Some(fading), Expiry::At(at)) = (&self.fading, expiry) {
                fading.note(key, at);
            }
            match (reader.item(), expiry) {
                (_, Expiry::Gone) => gone.push(key),
                (Item::Bulk(value), Expiry::Never) => lasting.extend([key, value]),
                (Item::Bulk(value), Expiry::At(at)) => {
                    _ = commands.add(&[b"SET", key, value, b"PXAT", itoa::Buffer::new().format(at).as_bytes()])
                }
                _ => others.push(position),
            }
        }
        if !lasting.is_empty() {
            commands.add_with(&[b"MSET"], lasting.into_iter());
        }
        self.expects_strings = others.is_empty();
        let mut dump = Commands::default();
        for &position in &others {
            if self.counts_uses {
                dump.add(&[b"OBJECT", b"FREQ", keys[position]]);
            }
            dump.add(&[b"DUMP", keys[position]]);
        }
        let dumps = self.reader().exchange(dump).await?;
        let mut reader = Reader(&dumps);
        for position in others {
            let uses = if self.counts_uses { parse::<Option<u8>>(reader.frame())? } else { None };
            let (parcel, bytes) = &parcels[position];
            match restore(&mut commands, &parcel.key, reader.frame(), expiries[position], uses)? {
                None => gone.push(&parcel.key),
                Some(true) => {
                    self.remarks.push(Remark { parcel: parcel.clone(), bytes: *bytes, changes_in_silence: true })
                }
                Some(false) => {}
            }
        }
        if self.deletes && !gone.is_empty() {
            commands.add_with(&[b"UNLINK"], gone.into_iter());
        }
        let sole_key = (parcels.len() == 1).then(|| parcels[0].0.key.clone());
        self.ship(Shipment { target: parcels[0].0.passage.to, commands, bytes, sole_key }).await
    }
}
