//! The commands of a transaction that has yet to be sent.

use crate::native::engine::{Script, Target};
use crate::native::resp::write::Commands;
use std::sync::Arc;

pub(super) struct Transaction {
    /// From `MULTI` on.
    pub commands: Commands,
    pub target: Target,
    pub scripts: Vec<Arc<Script>>,
    /// Whether a command has been refused, so that `EXEC` must fail.
    pub is_spoiled: bool,
    /// Whether `EXEC` has come.
    pub is_closed: bool,
}
