//! Lua scripts that callers have sent, so that `EVALSHA` runs on a replica or a new shard that never had them.

use crate::native::Result;
use crate::native::net::Connection;
use crate::native::resp::Command;
use crate::native::resp::write::Commands;
use parking_lot::{Mutex, RwLock};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// Past either limit all are forgotten. A caller then gets `NOSCRIPT`, and sends its script again.
const MAX_SCRIPTS: usize = 4096;
const MAX_BYTES: usize = 32 * 1024 * 1024;

type Sha = [u8; 40];

#[derive(Default)]
pub(crate) struct Scripts(RwLock<Known>);

#[derive(Default)]
struct Known {
    scripts: HashMap<Sha, Arc<Script>>,
    bytes: usize,
}

pub(crate) struct Script {
    /// New whenever a caller loads it again, which is what it does after a server has lost it.
    serial: u64,
    load: Commands,
}

/// The scripts that have been loaded through one link, by serial.
#[derive(Default)]
pub(super) struct Loaded(Mutex<HashSet<u64>>);

impl Scripts {
    #[inline]
    pub(super) fn note(&self, command: Command<'_>) -> Option<Arc<Script>> {
        match command.argument(0) {
            [b'e' | b'E', b'v' | b'V', ..] | [b's' | b'S', b'c' | b'C', b'r' | b'R', ..] => self.note_script(command),
            _ => None,
        }
    }

    fn note_script(&self, command: Command<'_>) -> Option<Arc<Script>> {
        if command.has(0, "EVALSHA") || command.has(0, "EVALSHA_RO") {
            let sha: Sha = command.argument(1).to_ascii_lowercase().try_into().ok()?;
            return self.0.read().scripts.get(&sha).cloned();
        } else if command.has(0, "EVAL") || command.has(0, "EVAL_RO") {
            self.remember(command.argument(1), false);
        } else if command.has(1, "LOAD") {
            self.remember(command.argument(2), true);
        } else if command.has(1, "FLUSH") {
            *self.0.write() = Known::default();
        }
        None
    }

    fn remember(&self, text: &[u8], is_renewed: bool) {
        let Ok(sha) = Sha::try_from(sha1_smol::Sha1::from(text).digest().to_string().into_bytes()) else { return };
        if text.len() > super::SHARED_REQUEST_BYTES || !is_renewed && self.0.read().scripts.contains_key(&sha) {
            return;
        }
        let mut known = self.0.write();
        if known.scripts.len() == MAX_SCRIPTS || known.bytes > MAX_BYTES {
            *known = Known::default();
        }
        let script = Script { serial: super::ticket::ticket(), load: Commands::of(&[b"SCRIPT", b"LOAD", text]) };
        if known.scripts.insert(sha, Arc::new(script)).is_none() {
            known.bytes += text.len();
        }
    }

    #[cfg(feature = "proxy")]
    pub fn has(&self, sha: &[u8]) -> bool {
        Sha::try_from(sha.to_ascii_lowercase()).is_ok_and(|sha| self.0.read().scripts.contains_key(&sha))
    }
}

impl Script {
    pub(super) fn load_on(&self, connection: &Connection) -> Result<()> {
        connection.send(&self.load.bytes, 1)
    }
}

impl Loaded {
    /// Has the script loaded ahead of whatever is queued next on the link's shared connection.
    pub fn ensure(&self, script: &Script, connection: &Connection) -> Result<()> {
        let mut loaded = self.0.lock();
        if loaded.len() > 4 * MAX_SCRIPTS {
            loaded.clear();
        }
        if loaded.insert(script.serial) { script.load_on(connection) } else { Ok(()) }
    }
}
