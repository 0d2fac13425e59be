//! The commands of a transaction that has yet to be sent.

use super::footprint::Footprint;
use crate::native::engine::{Effect, Script};
use crate::native::resp::write::Commands;
use std::sync::Arc;

pub(super) struct Transaction {
    /// From `MULTI` on.
    pub commands: Commands,
    pub footprint: Footprint,
    pub effect: Effect,
    pub publishes: bool,
    pub scripts: Vec<Arc<Script>>,
    /// Whether a command has been refused, so that `EXEC` must fail.
    pub is_spoiled: bool,
    /// Whether `EXEC` has come.
    pub is_closed: bool,
}
