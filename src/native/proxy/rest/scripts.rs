//! Lua scripts that were written for Upstash.
//!
//! Those of `@upstash/ratelimit` start with a flag that lets Upstash run them side by side, and that Redis refuses. They go
//! to Redis without it, and so under another SHA-1 than the one that their callers know.

use crate::native::resp::{Command, OwnedCommand};
use parking_lot::RwLock;
use std::collections::BTreeMap;

const FLAG: &str = "allow-key-locking";
/// Past this all are forgotten. A caller then gets `NOSCRIPT`, and sends its script again.
const MAX_ALIASES: usize = 4096;

/// From the SHA-1 of a script as it came, to that of the script as Redis has it.
static ALIASES: RwLock<BTreeMap<Vec<u8>, Vec<u8>>> = RwLock::new(BTreeMap::new());

/// `None` if the command will do as it is.
pub(super) fn for_redis(command: Command<'_>) -> Option<OwnedCommand> {
    let is = |name| command.has(0, name);
    let alias = |sha: &[u8]| ALIASES.read().get(&sha.to_ascii_lowercase()).cloned();
    let replacement = if is("EVALSHA") || is("EVALSHA_RO") {
        (1, alias(command.argument(1))?)
    } else if is("EVAL") || is("EVAL_RO") {
        (1, without_flag(command.argument(1))?)
    } else if is("SCRIPT") && command.has(1, "LOAD") {
        (2, without_flag(command.argument(2))?)
    } else if is("SCRIPT") && command.has(1, "EXISTS") {
        return Some(OwnedCommand::new(command.arguments().map(|word| alias(word).unwrap_or_else(|| word.to_vec()))));
    } else {
        return None;
    };
    Some(command.replacing(&[replacement]))
}

fn without_flag(script: &[u8]) -> Option<Vec<u8>> {
    let (first_line, rest) = script.split_at(memchr::memchr(b'\n', script)?);
    let flags = str::from_utf8(first_line).ok()?.strip_prefix("#!lua flags=")?.trim_end().split(',');
    flags.clone().find(|flag| *flag == FLAG)?;
    let others = Vec::from_iter(flags.filter(|flag| *flag != FLAG)).join(",");
    // With no first line it runs on Redis 6 too, and under EVAL_RO if it only reads.
    let first_line = if others.is_empty() { others } else { format!("#!lua flags={others}") };
    let plain = [first_line.as_bytes(), rest].concat();
    let sha = |text: &[u8]| sha1_smol::Sha1::from(text).digest().to_string().into_bytes();
    let (known_as, stored_as) = (sha(script), sha(&plain));
    let mut aliases = ALIASES.write();
    if aliases.len() == MAX_ALIASES {
        aliases.clear();
    }
    aliases.insert(known_as, stored_as);
    Some(plain)
}
