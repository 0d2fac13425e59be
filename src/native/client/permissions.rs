//! Whether a client's user may do its part in a migration.

use crate::native::net::Connection;
use crate::native::{RECORD_KEY, Result};
use redis::Value;

/// Without these a write on the source could not be guarded at all.
pub(super) const FOR_WAITING: [&str; 3] = ["WATCH", "MULTI", "EXEC"];

/// The first command that a migration needs and the user may not run. Each is tried in a form that changes nothing.
pub(super) async fn first_lacking(connection: &Connection) -> Result<Option<&'static str>> {
    let key = &format!("{RECORD_KEY}:probe");
    let probes: [(&str, &[&str]); 11] = [
        ("WATCH", &[key]),
        ("MULTI", &[]),
        ("EXEC", &[]),
        ("UNWATCH", &[]),
        ("COMMAND", &["INFO", "GET"]),
        ("EXISTS", &[key]),
        ("PTTL", &[key]),
        ("TIME", &[]),
        ("DUMP", &[key]),
        ("RESTORE", &[key, "0", "not a payload"]),
        ("UNLINK", &[key]),
    ];
    let mut pipeline = redis::pipe();
    probes.iter().for_each(|(name, arguments)| _ = pipeline.cmd(name).arg(arguments));
    // Redis judges the command before its keys, so a refusal of the probe's key says that the command is allowed.
    let forbids_command = |reply: &Value| {
        let Value::ServerError(error) = reply else { return false };
        error.details().is_some_and(|details| details.contains("to run the") || details.starts_with("unknown command"))
    };
    Ok(connection.replies(&pipeline).await?.iter().position(forbids_command).map(|position| probes[position].0))
}
