//! The placement record, and following it: the servers say who owns what, and which of them is each shard's primary.

pub(crate) mod deployment;
pub(crate) mod discovery;
pub(crate) mod layout;
pub(crate) mod lineage;
mod listing;
pub(crate) mod names;
pub(crate) mod reach;
pub(crate) mod record;
pub(crate) mod slots;
pub(crate) mod state_folder;
pub(crate) mod store;
pub(crate) mod transition;
pub(crate) mod verdict;
mod version_1;

pub use listing::Listing;
pub use version_1::Phase;

use crate::Shard;
use crate::native::net::{Network, concurrently, try_concurrently};
use crate::native::{Error, Result};
use deployment::Deployment;
use discovery::{Discovery, NodeStatus};
use layout::Layout;
use record::{Own, Record};
use std::time::Duration;
use verdict::{Deposed, Finding, Primary, Verdict, Witnessed};

/// How often a client reads a record while nothing is going on.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Others may be mending the same records, and then it takes another look to see what they wrote.
const LOOKS: usize = 4;

/// Looks at every primary, marks them if this is their first use, and mends the records that need it.
///
/// A record that the user may not write stays unstored in the verdict, where it serves just as well.
pub(crate) async fn reconcile(
    network: &Network,
    listing: &Listing,
    known: Option<&Deployment>,
    witnessed: &Witnessed,
) -> Result<(Discovery, Verdict)> {
    for looks_left in (0..LOOKS).rev() {
        let discovery = Discovery::take(network, listing, known).await?;
        let Some(found) = &discovery.deployment else {
            match mark_first(network, listing, &discovery).await? {
                Some(unmarked) => return Ok((discovery, unmarked)),
                None => continue,
            }
        };
        let mut verdict = verdict::judge(&discovery, found, listing, witnessed)?;
        // Until the founding record is mended, the missing ones are known to be no loss.
        let is_founding = |finding: &&mut Finding| {
            finding
                .primary
                .as_ref()
                .is_ok_and(|primary| primary.status.found.record.as_ref().is_some_and(|record| record.own.founding))
        };
        let (last, first): (Vec<_>, Vec<_>) = verdict.findings.iter_mut().partition(is_founding);
        concurrently(verdict.deposed.iter().map(|deposed| fence(network, deposed))).await;
        let mut is_settled = true;
        for findings in [first, last] {
            is_settled = is_settled
                && !concurrently(findings.into_iter().map(|finding| mend(network, finding))).await.contains(&false);
        }
        if is_settled || looks_left == 0 {
            return Ok((discovery, verdict));
        }
    }
    Err(Error::Unavailable("the placement records keep vanishing".to_owned()))
}

/// Returns `false` if the record has changed since it was judged.
async fn mend(network: &Network, Finding { shard, primary }: &mut Finding) -> bool {
    let Ok(Primary { status, record, is_stored: is_stored @ false, is_certain: true }) = primary else { return true };
    let written = write(network, shard, status, record, false).await;
    *is_stored = matches!(written, Ok(true));
    if *is_stored && record.own.loss.is_some() {
        tracing::warn!(shard = shard.name(), "the server has lost data or gone back in time; run `shardwise doctor`");
    }
    !matches!(written, Ok(false))
}

/// Tells a primary that it has been replaced, and has it refuse writes if its user may. Returns whether it was told.
pub(crate) async fn fence(network: &Network, deposed @ Deposed { shard, status, record }: &Deposed) -> Result<bool> {
    let is_told = match write(network, shard, status, record, deposed.can_be_fenced()).await {
        Err(Error::Redis(_)) => write(network, shard, status, record, false).await?,
        outcome => outcome?,
    };
    if is_told {
        tracing::warn!(shard = shard.name(), server = %status.address, "a replaced primary has been put out of use");
    }
    Ok(is_told)
}

/// Fences the replaced primaries that have come back.
pub(crate) async fn fence_returned(network: &Network, listing: &Listing, known: &Deployment) -> Result<()> {
    let discovery =
        Discovery::take(network, listing, Some(known)).await?.with_replaced_primaries(network, listing).await?;
    let verdict =
        verdict::judge(&discovery, discovery.deployment.as_ref().unwrap_or(known), listing, &Witnessed::new())?;
    try_concurrently(verdict.deposed.iter().map(|deposed| fence(network, deposed))).await.map(drop)
}

/// Writes a record on a server that is still as it was probed. Returns whether it was.
async fn write(network: &Network, shard: &Shard, status: &NodeStatus, record: &Record, fences: bool) -> Result<bool> {
    let connection = network.connect_admin(shard, &status.address).await?;
    let is_same_process = store::read_info(&connection, "server").await?.run() == status.run();
    Ok(is_same_process && store::replace(&connection, &status.found, record, fences).await?)
}

/// Marks the first shard by name, so that of two different files racing here one wins. The next look marks the others.
///
/// For a user who may not write, it gives a verdict that serves until somebody does.
async fn mark_first(network: &Network, listing: &Listing, discovery: &Discovery) -> Result<Option<Verdict>> {
    let layout = verdict::first_use(discovery, listing)?;
    let shards = reach::shards(&layout, listing)?;
    let status = |shard: &Shard| discovery.at(shard).expect("a first use has seen every shard").status.clone();
    let first = shards.iter().min_by_key(|shard| shard.name()).expect("a topology has shards");
    let record = Record::new(
        Own { shard: first.name().to_owned(), founding: true, ..Own::default() },
        Deployment::new(layout.clone()),
    );
    match write(network, first, &status(first)?, &record, false).await {
        Err(Error::Redis(_)) => {}
        written => return written.map(|_| None).map_err(Error::before_sending),
    }
    Verdict::unmarked(discovery, Layout { epoch: 0, ..layout }, listing).map(Some)
}

/// How a file differs from what the servers say, and which of them is ahead.
pub(crate) fn difference(layout: &Layout, listing: &Listing) -> Option<String> {
    let (listed, goal) = (listing.listed(), layout.migration.as_ref().map(|migration| &migration.goal));
    let is_placed = |placement: &crate::Placement| {
        let has_names = placement.names().len() == listed.shards().len()
            && placement.names().iter().all(|name| listed.shard(name).is_some());
        has_names && listing.topology().is_some_and(|topology| topology.placement().is_equivalent(placement))
    };
    let what = if listing.file().epoch > Some(layout.epoch) {
        "clients with this file refuse to serve".to_owned()
    } else if listed.previous().is_some_and(|previous| previous.is_equivalent(&layout.placement))
        || goal.is_some_and(is_placed)
    {
        return None;
    } else if !is_placed(&layout.placement) {
        format!("the data follows {}, and the file places it otherwise", layout.placement)
    } else if layout.rules != layout::Rules::of(listing) {
        "the file has other \"keys\", \"pinned\" or \"disposable\" than the servers".to_owned()
    } else {
        return None;
    };
    Some(format!("{what}; {}", remedy(layout, listing)))
}

/// Whether the servers have been changed since this file was written.
pub(crate) fn is_out_of_date(layout: &Layout, listing: &Listing) -> bool {
    let epoch = listing.file().epoch.unwrap_or(0);
    let names_former = |member| reach::elsewhere(member, listing).is_some_and(|listed| member.has_left(&listed));
    epoch < layout.edited || layout.shards.iter().any(|member| epoch < member.readdressed && names_former(member))
}

/// What to do about a file that differs from the servers.
pub(crate) fn remedy(layout: &Layout, listing: &Listing) -> String {
    match listing.file().epoch {
        _ if is_out_of_date(layout, listing) => {
            format!(
                "the file is out of date, and the servers are ahead at epoch {}; get the current one with `shardwise export`",
                layout.epoch
            )
        }
        Some(epoch) if epoch > layout.epoch => format!(
            "the file is from epoch {epoch}, and the servers have gone back to epoch {}; run `shardwise migrate` to make the change again",
            layout.epoch
        ),
        _ => "the file is ahead of the servers; run `shardwise migrate` to make them match it".to_owned(),
    }
}
