//! What the proxy does not do, and the alternative that it names.

use crate::native::commands::Keys;
use crate::native::engine::{Call, Home};
use crate::native::resp::Command;
use crate::native::{Error, Result};

/// What Redis itself would refuse, with its code. The proxy's own refusals have others, since some libraries turn `ERR`
/// into a return value that programs do not look at.
pub(super) fn invalid(text: &str) -> Error {
    Error::coded("ERR", text)
}

pub(super) fn needs_connection(name: &str) -> Error {
    Error::Refused(format!("{name} needs a connection that lasts; use the proxy's Redis port"))
}

pub(super) fn read_only() -> Error {
    Error::coded(
        "READONLY",
        "You can't write against a read only replica; send writes to the proxy's main port, or over HTTP with its full token",
    )
}

pub(super) fn wrong_arguments(command: Command<'_>) -> Error {
    invalid(&format!("wrong number of arguments for '{}' command", command.word(0).to_lowercase()))
}

/// Refuses the forms of a command that reach keys which it does not name, or another database.
#[inline]
pub(super) fn require_known_keys(call: &Call<'_>, home: &Home) -> Result<()> {
    let command = call.command;
    // Nearly every command is done with here.
    if call.spec.keys == Keys::FIRST
        && !matches!(command.argument(0), [b'm' | b'M', b'o' | b'O', ..] | [b's' | b'S', b'o' | b'O', ..])
    {
        return Ok(());
    }
    let follows = |word: &'static str| {
        (2..command.len()).filter(move |&at| command.has(at, word)).map(|at| command.argument(at + 1))
    };
    let cause =
        if command.has(0, "MOVE") || command.has(0, "COPY") && (3..command.len()).any(|at| command.has(at, "DB")) {
            "a deployment has one database; use another key name"
        } else if *home != Home::Unsaid {
            return Ok(());
        } else if matches!(call.spec.keys, Keys::Unknown | Keys::Undeclared) && call.key_positions().is_empty() {
            "the servers find no key in this command, so it has no shard to run on; send SHARDWISE ID <id> first"
        } else if call.spec.is_script() && command.argument(2) == b"0" {
            "a script with no keys has no shard to run on; declare a key, or send SHARDWISE ID <id> first"
        } else if (command.has(0, "SORT") || command.has(0, "SORT_RO"))
            && follows("BY").chain(follows("GET")).any(|pattern| pattern.contains(&b'*'))
        {
            "the patterns of SORT may name keys on other shards; send SHARDWISE ID <id> first if they are all of one id"
        } else {
            return Ok(());
        };
    Err(Error::Refused(cause.to_owned()))
}

/// For a command that the proxy knows and does not pass on.
pub(super) fn unsupported(command: Command<'_>) -> Error {
    let name = command.word(0);
    let (what, alternative) = match name.as_str() {
        "CLUSTER" | "ASKING" => return invalid("This instance has cluster support disabled"),
        "FLUSHDB" | "FLUSHALL" => (name, "delete keys with SCAN and UNLINK, or flush each server directly"),
        "SWAPDB" | "MIGRATE" => (name, "edit the topology and run `shardwise migrate`"),
        "CLIENT" | "CONFIG" | "SCRIPT" | "FUNCTION" | "MEMORY" | "ACL" => {
            (format!("{name} {}", command.word(1)), DIRECTLY)
        }
        _ => (name, DIRECTLY),
    };
    let cause = format!("the shardwise proxy does not run {what}; {alternative}");
    // Libraries try these out as they connect, and go on if they get the error of a server that lacks them.
    if command.has(0, "CLIENT") || command.has(0, "CONFIG") { invalid(&cause) } else { Error::Refused(cause) }
}

pub(super) const DIRECTLY: &str = "send it to a server directly, which `shardwise doctor` lists";
