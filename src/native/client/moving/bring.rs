//! A client hands an id's keys to the target, ahead of the migrator.

use super::Move;
use crate::native::client::link::Link;
use crate::native::handoff::{End, KEYS_PER_HANDOFF, STEP_TIMEOUT, hand_off};
use crate::native::net::Deadline;
use crate::native::{Error, Result};
use redis::Cmd;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

/// Lets one handoff of an id run at a time. Otherwise every caller that writes a big key would copy it.
#[derive(Default)]
pub(in crate::native::client) struct Turns(Mutex<HashMap<Option<u32>, Weak<tokio::sync::Mutex<()>>>>);

impl Turns {
    fn of(&self, hash: Option<u32>) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.0.lock().expect("no holder panics");
        turns.get(&hash).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turn = Arc::default();
            turns.retain(|_, turn| turn.strong_count() > 0);
            turns.insert(hash, Arc::downgrade(&turn));
            turn
        })
    }
}

impl Move<'_> {
    /// On success, none of the keys is on the source.
    pub(super) async fn bring(self, source: &Arc<Link>, keys: &[&[u8]], deadline: Deadline) -> Result<()> {
        self.require_rules(keys)?;
        let turn = self.routing.turns.of(self.hash).lock_owned().await;
        if keys.is_empty() || source.connection.query::<usize>(&Cmd::exists(keys)).await? == 0 {
            return Ok(());
        }
        let (source, target) = (source.clone(), self.target_link(deadline).await?);
        let keys: Vec<Vec<u8>> = keys.iter().map(|key| key.to_vec()).collect();
        // A task of its own, so that a key too big for one caller's deadline still gets across for the next.
        let carrying = tokio::spawn(async move {
            let _turn = turn;
            carry(&source, &target, &keys, deadline).await
        });
        carrying.await.unwrap_or_else(|error| Err(Error::Unavailable(error.to_string())))
    }
}

async fn carry(source: &Link, target: &Link, keys: &[Vec<u8>], deadline: Deadline) -> Result<()> {
    let (from, to) = (source.lease(&source.for_moves, deadline), target.lease(&target.for_moves, deadline));
    // In one order for everybody, or moves in opposite directions could each hold what the other waits for.
    let (mut from, mut to) = if source.guard.shard().index() < target.guard.shard().index() {
        (from.await?, to.await?)
    } else {
        let to = to.await?;
        (from.await?, to)
    };
    (from.connection.timeout, to.connection.timeout) = (STEP_TIMEOUT, STEP_TIMEOUT);
    let source_end = End { connection: &from.connection, guard: &source.guard };
    let target_end = End { connection: &to.connection, guard: &target.guard };
    for keys in keys.iter().map(Vec::as_slice).collect::<Vec<_>>().chunks(KEYS_PER_HANDOFF) {
        match hand_off(source_end, target_end, keys).await {
            Err(Error::Placement(_)) => {
                // Checking writes a lost record again, if the peers can vouch for it.
                futures_util::try_join!(source.check(), target.check())?;
                hand_off(source_end, target_end, keys).await?
            }
            result => result?,
        };
    }
    from.release();
    to.release();
    Ok(())
}
