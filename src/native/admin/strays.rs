//! Takes keys off a shard: saved to a file, sent to another shard, or only deleted.
//!
//! Each shard's file is in the Redis protocol, so `redis-cli --pipe < FILE` restores it to the database that it came from.

use super::census::{Standing, is_in_view};
use super::expiry;
use super::scan::{Scan, exist};
use crate::keys::KeyRules;
use crate::native::guard::deployment::Deployment;
use crate::native::guard::record::RECORD_KEY;
use crate::native::guard::store;
use crate::native::net::{Connection, parse};
use crate::native::resp::write::Commands;
use crate::native::resp::{Item, Reader};
use crate::native::{Error, Result};
use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use std::fs::File;
use std::io::Write;
use std::path::Path;

/// Watching many keys at once costs Redis quadratic time.
pub(super) const KEYS_AT_ONCE: usize = 64;

/// The set on a shard that names the strays which it has been sent, until they are gone from where they were. Should a
/// repair be killed in between, callers may delete such a key, and it must not be sent again.
pub(super) const JOURNAL_KEY: &str = "shardwise:placement:sent";

/// Whether each key is on its home shard, or has been sent there before.
pub(super) async fn conflicts(home: &Connection, keys: &[Bytes]) -> Result<Vec<bool>> {
    let (exists, were_sent) = futures_util::try_join!(exist(home, keys), were_sent(home, keys))?;
    Ok(exists.into_iter().zip(were_sent).map(|(exists, was_sent)| exists || was_sent).collect())
}

async fn were_sent(home: &Connection, keys: &[Bytes]) -> Result<Vec<bool>> {
    home.query(redis::cmd("SMISMEMBER").arg(JOURNAL_KEY).arg(Vec::from_iter(keys.iter().map(|key| &key[..])))).await
}

/// Saves and deletes a shard's misplaced keys, but for those that callers find under `live_rules`. It gives their number.
pub(crate) async fn save_and_delete(
    deployment: &Deployment,
    live_rules: &KeyRules,
    shard: usize,
    server: &Connection,
    folder: &Path,
) -> Result<u64> {
    let (mut scan, mut remover, mut deleted) =
        (Scan::new(server), Remover::new(deployment, shard, server, Some(folder)), 0);
    while let Some(mut page) = scan.next_page().await? {
        page.retain(|key| Standing::of(deployment, deployment.unit_of(key, shard), shard) == Standing::Misplaced);
        page.retain(|key| !is_in_view(deployment, live_rules, key, shard));
        for keys in page.chunks(KEYS_AT_ONCE) {
            deleted += remover.delete(keys).await?;
        }
    }
    Ok(deleted)
}

/// A key as it was at one moment.
struct Dump {
    key: Bytes,
    payload: Bytes,
    expires_at: u64,
}

/// Works on one shard. It stops if the deployment changes, since keys may then arrive there rightly.
pub(super) struct Remover<'a> {
    deployment: &'a Deployment,
    shard: usize,
    server: &'a Connection,
    folder: Option<&'a Path>,
    saved: Option<File>,
}

impl<'a> Remover<'a> {
    /// With a folder, every key is saved there before it is deleted.
    pub fn new(deployment: &'a Deployment, shard: usize, server: &'a Connection, folder: Option<&'a Path>) -> Self {
        Self { deployment, shard, server, folder, saved: None }
    }

    /// Gives how many of the keys there were.
    pub async fn delete(&mut self, keys: &[Bytes]) -> Result<u64> {
        // A key that is written meanwhile aborts the transaction, and is saved again.
        loop {
            watch(self.deployment, self.server, keys).await?;
            if self.folder.is_some() {
                self.save(&dump(self.server, keys).await?)?;
            }
            if let Some(count) = self.unlink(keys).await? {
                return Ok(count);
            }
        }
    }

    /// Moves keys to another shard, and overwrites none. It gives how many have gone, and those that are on both shards.
    pub async fn send(&mut self, keys: &[Bytes], home: &Connection) -> Result<(u64, Vec<Bytes>)> {
        let mut were_sent = were_sent(home, keys).await?.into_iter();
        let (earlier, keys): (Vec<_>, Vec<_>) = keys.iter().cloned().partition(|_| were_sent.next() == Some(true));
        if keys.is_empty() {
            return Ok((0, earlier));
        }
        let journal = |command: &[u8]| {
            let mut commands = Commands::default();
            commands.add_with(&[command, JOURNAL_KEY.as_bytes()], keys.iter().map(|key| &key[..]));
            commands
        };
        watch(self.deployment, self.server, &keys).await?;
        let dumps = dump(self.server, &keys).await?;
        self.save(&dumps)?;
        let Delivery { mut sent, mut conflicts, failure } =
            deliver(self.deployment, home, dumps, journal(b"SADD")).await?;
        conflicts.extend(earlier);
        loop {
            let keys = Vec::from_iter(sent.iter().map(|dump| dump.key.clone()));
            if keys.is_empty() || self.unlink(&keys).await?.is_some() {
                parse::<()>(&home.exchange(journal(b"SREM")).await?)?;
                return failure.map(|()| (keys.len() as u64, conflicts));
            }
            // What has been written since it was sent exists only here.
            watch(self.deployment, self.server, &keys).await?;
            for now in dump(self.server, &keys).await? {
                let changed = sent.extract_if(.., |was| was.key == now.key && was.payload != now.payload);
                conflicts.extend(changed.map(|dump| dump.key));
            }
        }
    }

    /// `None` if a watched key has changed.
    async fn unlink(&self, keys: &[Bytes]) -> Result<Option<u64>> {
        let mut unlink = Commands::default();
        unlink.add_with(&[b"UNLINK"], keys.iter().map(|key| &key[..]));
        execute(self.server, unlink).await?.map(|results| parse(&results)).transpose()
    }

    fn save(&mut self, dumps: &[Dump]) -> Result<()> {
        let Some(folder) = self.folder else { return Ok(()) };
        let mut write = || {
            let file = match &mut self.saved {
                Some(file) => file,
                None => self.saved.insert(open(folder, self.deployment, self.shard)?),
            };
            file.write_all(&restores(dumps).bytes).and_then(|()| file.sync_all())
        };
        write().map_err(|error| Error::Config(format!("cannot write in {}: {error}", folder.display())))
    }
}

/// Like [`Remover::send`], but leaves the keys where they were.
pub(super) async fn copy(
    deployment: &Deployment,
    keys: &[Bytes],
    from: &Connection,
    home: &Connection,
) -> Result<(u64, Vec<Bytes>)> {
    let Delivery { sent, conflicts, failure } =
        deliver(deployment, home, dump(from, keys).await?, Commands::default()).await?;
    failure.map(|()| (sent.len() as u64, conflicts))
}

struct Delivery {
    sent: Vec<Dump>,
    conflicts: Vec<Bytes>,
    /// Why some key is in neither list.
    failure: Result<()>,
}

/// The same transaction ends with the commands `also`.
async fn deliver(deployment: &Deployment, home: &Connection, dumps: Vec<Dump>, also: Commands) -> Result<Delivery> {
    let refusal = |error| match error {
        Error::Redis(error) => Error::Refused(format!(
            "{} refuses a key, which stays where it is ({error}); mend that, and run the command again",
            home.server
        )),
        other => other,
    };
    let results = loop {
        watch(deployment, home, &[]).await?;
        let mut commands = restores(&dumps);
        commands.bytes.extend(&also.bytes);
        commands.count += also.count;
        if let Some(results) = execute(home, commands).await.map_err(refusal)? {
            break results;
        }
    };
    let (mut results, mut sent, mut conflicts, mut failure) = (Reader(&results), Vec::new(), Vec::new(), Ok(()));
    for dump in dumps {
        match parse::<()>(results.frame()) {
            Ok(()) => sent.push(dump),
            Err(error) if error.is_reply("BUSYKEY") => conflicts.push(dump.key),
            Err(error) => failure = Err(refusal(error)),
        }
    }
    Ok(Delivery { sent, conflicts, failure })
}

/// Watches the keys and the record, which must still be of this deployment.
async fn watch(deployment: &Deployment, server: &Connection, keys: &[Bytes]) -> Result<()> {
    let mut watch = Commands::default();
    watch.add_with(&[b"WATCH", RECORD_KEY.as_bytes()], keys.iter().map(|key| &key[..]));
    parse::<()>(&server.exchange(watch).await?)?;
    if store::read(server).await?.record.is_some_and(|record| record.deployment.supersedes(deployment)) {
        return Err(Error::Refused("the placement has just changed; run the command again".to_owned()));
    }
    Ok(())
}

/// Runs commands in a transaction, and gives their replies end to end, or `None` if a watched key has changed.
async fn execute(server: &Connection, commands: Commands) -> Result<Option<Bytes>> {
    let mut transaction = Commands::of(&[b"MULTI"]);
    transaction.bytes.extend(commands.bytes);
    transaction.count += commands.count;
    transaction.add(&[b"EXEC"]);
    let frames = server.exchange(transaction).await?;
    let mut replies = Reader(&frames);
    (0..=commands.count).try_for_each(|_| parse::<()>(replies.frame()))?;
    match replies.clone().item() {
        Item::Sequence(_) => _ = replies.item(),
        _ => return parse::<()>(replies.frame()).map(|()| None),
    }
    Ok(Some(frames.slice_ref(replies.0)))
}

/// Keys that have gone are left out.
async fn dump(server: &Connection, keys: &[Bytes]) -> Result<Vec<Dump>> {
    let (expiries, mut commands) = (expiry::read(server, keys.iter().map(|key| &key[..])), Commands::default());
    keys.iter().for_each(|key| _ = commands.add(&[b"DUMP", key]));
    let (expiries, frames) = futures_util::try_join!(expiries, server.exchange(commands))?;
    let (mut replies, mut dumps) = (Reader(&frames), Vec::new());
    for (key, expiry) in keys.iter().zip(expiries) {
        let frame = replies.frame();
        match (Reader(frame).item(), expiry.milliseconds()) {
            (Item::Bulk(payload), Some(expires_at)) => {
                dumps.push(Dump { key: key.clone(), payload: frames.slice_ref(payload), expires_at });
            }
            _ => parse(frame)?,
        }
    }
    Ok(dumps)
}

fn restores(dumps: &[Dump]) -> Commands {
    let mut commands = Commands::default();
    for Dump { key, payload, expires_at } in dumps {
        commands.add(&[b"RESTORE", key, expires_at.to_string().as_bytes(), payload, b"ABSTTL"]);
    }
    commands
}

fn open(folder: &Path, deployment: &Deployment, shard: usize) -> std::io::Result<File> {
    std::fs::create_dir_all(folder)?;
    let member = &deployment.shards[shard];
    let name = utf8_percent_encode(&member.name, &const { NON_ALPHANUMERIC.remove(b'-').remove(b'_') }).to_string();
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // Appending keeps what an interrupted run has saved and deleted.
    let mut file = options.append(true).create(true).open(folder.join(name + ".resp"))?;
    file.write_all(&Commands::of(&[b"SELECT", member.place.database.to_string().as_bytes()]).bytes)?;
    Ok(file)
}
