//! Whether a client's user may do its part in a migration.

use crate::native::Result;
use crate::native::guard::record::PROBE_KEY;
use crate::native::net::Connection;
use redis::Value;

/// Without these a write on the source could not be guarded at all.
pub(super) const FOR_WAITING: [&str; 3] = ["WATCH", "MULTI", "EXEC"];

/// The first command that a migration needs and the user may not run. Each is tried in a form that changes nothing.
pub(super) async fn first_lacking(connection: &Connection) -> Result<Option<&'static str>> {
    let probes: [(&str, &[&str]); 11] = [
        ("WATCH", &[PROBE_KEY]),
        ("MULTI", &[]),
        ("EXEC", &[]),
        ("UNWATCH", &[]),
        ("COMMAND", &["INFO", "GET"]),
        ("EXISTS", &[PROBE_KEY]),
        ("PTTL", &[PROBE_KEY]),
        ("TIME", &[]),
        ("DUMP", &[PROBE_KEY]),
        ("RESTORE", &[PROBE_KEY, "0", "not a payload"]),
        ("UNLINK", &[PROBE_KEY]),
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
