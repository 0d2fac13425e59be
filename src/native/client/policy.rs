//! What the Rust client refuses, and why.

use crate::native::commands::Class;
use crate::native::engine::{Call, Engine, Home, Role};
use crate::native::{Error, Result};
use redis::Cmd;
use std::sync::Arc;

/// Refuses a command that would change a connection that others share. `WATCH` and `UNWATCH` pass.
#[inline]
pub(super) fn require_shareable(source: &Cmd, call: &Call<'_>) -> Result<()> {
    let command = call.command;
    if command.len() == 0 {
        return Err(Error::Refused("the command is empty".to_owned()));
    } else if call.spec.class != Class::Connection && !source.is_no_response() {
        return Ok(());
    }
    let name = command.word(0);
    let alternative = match name.as_str() {
        _ if source.is_no_response() => "wait for its reply",
        "WATCH" | "UNWATCH" => return Ok(()),
        "SELECT" | "SWAPDB" => "set \"database\" in the topology",
        "MULTI" | "EXEC" | "DISCARD" => {
            "send the whole transaction at once, as a Lua script or with redis::pipe().atomic()"
        }
        name if name.ends_with("SUBSCRIBE") => "use the handle's subscribe() or psubscribe()",
        "AUTH" | "HELLO" => "set \"username\" and \"password_env\" in the topology",
        _ => "open a connection of your own to the route's address",
    };
    Err(Error::Refused(format!("{name} would change a connection that other callers share; {alternative}")))
}

/// Whether [`admit`] has anything to say about a call.
#[inline]
pub(super) fn is_plain(call: &Call<'_>, role: Role) -> bool {
    call.is_described() && (role == Role::Write || call.is_read())
}

/// Asks the servers about a command that the table lacks, if that matters, and keeps writes off a read handle.
pub(super) async fn admit(engine: &Arc<Engine>, call: &mut Call<'_>, home: &Home, role: Role) -> Result<()> {
    if !call.is_described() && (role == Role::Read || engine.first_view().await?.heeds_keys(home)) {
        match engine.describe(call).await {
            // Where the servers will not say, it is taken for a write on its id's keys.
            Ok(()) | Err(Error::Config(_)) => {}
            Err(error) => return Err(error),
        }
    }
    if role == Role::Read && !call.is_read() {
        return Err(Error::Refused(format!(
            "{} is not a read-only command, and this is a read handle; use write(id), or `exec` without --read",
            call.command.word(0)
        )));
    }
    Ok(())
}

#[inline]
pub(super) fn home_of(id: &str) -> Result<Home, crate::ids::IdError> {
    crate::ids::checked_hash(id.as_bytes()).map(Home::Id)
}

pub(super) fn refuse_id(error: crate::ids::IdError) -> Error {
    Error::Refused(error.to_string())
}

#[inline]
pub(super) fn trace(label: &str, id: &str, role: Role, view: &crate::native::engine::View, shard: usize) {
    let moving = view.deployment.migration.is_some();
    tracing::debug!(target: "shardwise::route", label, id, role = role.name(), index = shard, shard = view.deployment.name(shard), moving);
}
