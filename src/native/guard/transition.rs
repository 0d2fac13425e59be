//! How a layout gets its next epoch, and what no write of a record may do. This does no I/O.

use super::Listing;
use super::deployment::Deployment;
use super::layout::{Layout, deployment_id, now_ms};
use super::record::Record;

/// A write that would undo what a server's record already says.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Violation {
    #[error("has a later epoch")]
    OlderEpoch,
    #[error("has a cut-over that would be forgotten")]
    ForgottenCutover,
}

/// The layout that follows `live`, after an edit that sees the new epoch. Only this and [`overruling`] raise an epoch.
///
/// Servers that have gone back in time pass the file's epoch, or its clients would go on refusing them.
pub(crate) fn next(live: &Layout, listing: &Listing, edit: impl FnOnce(&mut Layout)) -> Deployment {
    let mut layout = Layout { epoch: live.epoch.max(listing.file().epoch.unwrap_or(0)) + 1, ..live.clone() };
    edit(&mut layout);
    if live.is_unrecorded() {
        (layout.deployment, layout.founded) = (deployment_id(&layout.shards), now_ms());
    }
    Deployment::new(layout)
}

/// The same layout, at an epoch above any that the servers may have forgotten and a proxy may remember.
///
/// No record says how high that is. Epochs rise far more slowly than once a second, so the clock gives a safe one.
pub(crate) fn overruling(layout: &Layout) -> Deployment {
    const START_OF_2026: u64 = 1_767_225_600;
    let seconds = (now_ms() / 1000).saturating_sub(START_OF_2026).min(u64::from(u32::MAX / 2)) as u32;
    Deployment::new(Layout { epoch: layout.epoch.max(seconds), ..layout.clone() })
}

/// Every write of a record passes this first.
pub(crate) fn check(stored: Option<&Record>, new: &Record) -> Result<(), Violation> {
    let Some(stored) = stored.filter(|stored| stored.deployment.deployment == new.deployment.deployment) else {
        return Ok(());
    };
    let (before, after) = (&stored.deployment, &new.deployment);
    if before.supersedes(after) {
        return Err(Violation::OlderEpoch);
    }
    let handover = &stored.own.handover;
    let is_deposed = after.member(new.shard()).is_some_and(|member| member.term > new.own.term);
    if handover.is_about(after) && !handover.taken.is_empty() && stored.shard() == new.shard() && !is_deposed {
        let mut holdings = Layout::clone(&new.holdings());
        handover.taken.iter().for_each(|(source, slots)| holdings.hand_over(source, stored.shard(), slots));
        if holdings != *new.holdings() {
            return Err(Violation::ForgottenCutover);
        }
    }
    Ok(())
}
