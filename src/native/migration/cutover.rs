//! Hands slots from a source to a target, in steps that each need only a short hold.

use super::courier::SHIPMENT_BYTES;
use super::hold::{HOLD_WAITS_MS, Lease, await_answers, await_ready};
use super::outflow::Outflow;
use super::server::Server;
use crate::native::admin::durability::replicate;
use crate::native::admin::lock::transaction;
use crate::native::guard::record::{Own, Stage};
use crate::native::guard::slots::{FIRST_PINNED_SLOT, Slots};
use crate::native::{Error, Result};
use std::collections::HashMap;
use std::time::Duration;

/// The hold begins when a round of copying has found no more keys than this, since about as many will be left for it.
const FEW_KEYS: usize = 400;
/// If so many rounds do not get there, the step is halved.
const ROUNDS: usize = 6;
/// What copying a key costs beside its bytes, in bytes.
const KEY_COST: u64 = 1024;
/// Under the hold, a source's replicas get this long to have the record that offers the slots.
const REPLICA_WAIT: Duration = Duration::from_millis(400);
/// Holds that fail for this many times in a row mean that something is wrong.
const MAX_TRIES: usize = 40;

impl Outflow<'_> {
    /// Cuts over all slots of ids that remain, or else those that stand for pinned keys.
    pub async fn cut_over(&mut self, pinned: bool) -> Result<()> {
        let mut has_asked = false;
        for target in Vec::from_iter(self.remaining.keys().copied()) {
            let (mut most_slots, mut tries) = (usize::MAX, 0);
            while let Some(slots) = self.next_step(target, pinned, most_slots) {
                has_asked = true;
                if !self.catch_up(target, &slots).await? && slots.iter().nth(1).is_some() {
                    most_slots = slots.iter().count() / 2;
                } else if self.next_step(target, pinned, most_slots).as_ref() != Some(&slots) {
                    // Catching up has found a key that needs a step of its own.
                } else if self.step(target, &slots, tries).await? {
                    self.remaining.entry(target).and_modify(|remaining| *remaining = remaining.without(&slots));
                    self.restless.retain(|_, (passage, _)| passage.to != target || !slots.contains(passage.slot));
                    // Callers that were slow to answer will be so again, and each hold that fails keeps ids waiting.
                    tries = tries.saturating_sub(1).min(HOLD_WAITS_MS.len() / 2);
                } else if tries == MAX_TRIES {
                    return Err(Error::Unavailable(format!(
                        "the cut-over on shard {} failed {MAX_TRIES} times, because clients or replicas did not confirm in time",
                        self.server.name()
                    )));
                } else {
                    tries += 1;
                }
            }
        }
        if has_asked {
            self.write_record(|own| own.handover.stage = Stage::Serving).await?;
        }
        Ok(())
    }

    /// As many slots as one hold can take. A slot with much to copy under the hold goes alone, and last.
    fn next_step(&self, target: usize, pinned: bool, most_slots: usize) -> Option<Slots> {
        let mut costs = HashMap::<u32, u64>::new();
        for (passage, bytes) in self.restless.values().filter(|(passage, _)| passage.to == target) {
            *costs.entry(passage.slot).or_default() += bytes + KEY_COST;
        }
        let candidates = || self.remaining[&target].iter().filter(|&slot| (slot >= FIRST_PINNED_SLOT) == pinned);
        let mut budget = SHIPMENT_BYTES;
        let fits =
            |slot: &u32| budget.checked_sub(costs.get(slot).copied().unwrap_or(0)).map(|left| budget = left).is_some();
        let slots: Slots = candidates().filter(fits).take(most_slots).collect();
        if slots.is_empty() { candidates().next().map(|slot| Slots::from_iter([slot])) } else { Some(slots) }
    }

    /// Says whether few keys are left.
    async fn catch_up(&mut self, target: usize, slots: &Slots) -> Result<bool> {
        for _ in 0..ROUNDS {
            if self.copy_written(|passage| passage.to == target && slots.contains(passage.slot)).await? <= FEW_KEYS {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Says whether the slots are now the target's.
    async fn step(&mut self, target: usize, slots: &Slots, tries: usize) -> Result<bool> {
        let (attempt, source) = (self.attempt, self.server);
        let (receiver, options) = (attempt.server(target)?, attempt.options);
        self.name_big_keys(target, slots);
        let revision = self.write_record(|own| own.handover.stage = Stage::CuttingOver).await?;
        await_ready(source, &revision, options).await?;
        self.require_known_writes().await?;
        // A replica that cannot be reached may have been promoted.
        source.require_every_replica()?;
        // The further behind they are, the more of the writes after the cut-over a failover would lose.
        for server in [receiver, source] {
            attempt.network.require_majority(&server.shard, &server.address).await?;
            replicate(&server.reader, &server.replicas, options.replica_wait).await?;
        }
        self.catch_up(target, slots).await?;

        let (lease, offered_before) = (Lease::take(receiver).await?, source.own().handover.offers);
        let is_exact = lease.during(self.hold(receiver, target, slots, tries)).await;
        let take = |own: &mut Own| {
            own.handover.taken.entry(source.name().to_owned()).or_default().extend(slots.iter());
            own.received += 1;
        };
        // If this fails, nobody knows the outcome but the target, and the offer must stand.
        if matches!(is_exact, Ok(true)) && receiver.decide(&attempt.deployment(), &lease.id, take).await? {
            attempt.note_cut_over();
            return Ok(true);
        }
        let (withdrawn, given_up) =
            futures_util::join!(self.write_record(|own| own.handover.offers = offered_before), lease.give_up());
        is_exact.and(withdrawn).and(given_up).map(|()| false)
    }

    /// Offers the slots, waits for all to have stopped using them, and copies the rest. It says whether all went well.
    async fn hold(&mut self, receiver: &Server, target: usize, slots: &Slots, tries: usize) -> Result<bool> {
        let (source, options) = (self.server, self.attempt.options);
        let offer =
            |own: &mut Own| own.handover.offers.entry(receiver.name().to_owned()).or_default().extend(slots.iter());
        let revision = self.write_record(offer).await?;
        let wait = Duration::from_millis(HOLD_WAITS_MS[tries.min(HOLD_WAITS_MS.len() - 1)]);
        // A replica that was promoted without the offer would go on serving the slots.
        let (has_all_answers, replicated) = futures_util::join!(
            await_answers(source, &revision, options, wait, tries + 1 >= HOLD_WAITS_MS.len()),
            replicate(&source.reader, &source.replicas, wait.min(REPLICA_WAIT)),
        );
        if !has_all_answers? || replicated.is_err() || !self.copy_held(target, slots).await? {
            return Ok(false);
        }
        let is_cache = self.attempt.deployment().rules.disposable;
        let evictions = async { if is_cache { Ok(()) } else { receiver.require_no_eviction().await } };
        futures_util::try_join!(source.require_same_record(), evictions, receiver.require_same_record()).map(|_| true)
    }

    async fn write_record(&self, change: impl FnOnce(&mut Own)) -> Result<String> {
        self.server.write_record(&self.attempt.deployment(), transaction(), change).await
    }
}
