//! A slot table that follows the weights and moves the fewest slots.
//!
//! Shards above their quota free slots, and shards below it take them. No other slot changes hands, so the movement is
//! the minimum whichever slots are picked. They are picked to keep the ranges few.

use crate::placement::Placement;
use crate::topology::Shard;

const FREE: u16 = u16::MAX;

pub(crate) fn rebalance(before: &Placement, shards: &[Shard]) -> Placement {
    let position = |name: &String| shards.iter().position(|shard| shard.name() == name).map_or(FREE, |at| at as u16);
    let positions: Vec<u16> = before.names().iter().map(position).collect();
    let mut owners: Vec<u16> = before.to_slots().owners().iter().map(|&owner| positions[usize::from(owner)]).collect();

    let ranges = ranges_by_size(&owners, shards.len());
    let held: Vec<u32> = ranges.iter().map(|ranges| ranges.iter().map(|range| range.0).sum()).collect();
    let quotas = quotas(shards, &held, owners.len() as u32);
    let mut surpluses: Vec<u32> = held.iter().zip(&quotas).map(|(held, quota)| held.saturating_sub(*quota)).collect();
    free_surpluses(&mut owners, ranges, &mut surpluses);
    let mut needs: Vec<u32> = held.iter().zip(&quotas).map(|(held, quota)| quota.saturating_sub(*held)).collect();
    fill_needs(&mut owners, &mut needs);

    let mut slots = vec![Vec::new(); shards.len()];
    (0..).zip(owners).for_each(|(slot, owner)| slots[usize::from(owner)].push(slot));
    let named = shards.iter().zip(slots).map(|(shard, slots)| (shard.name().to_owned(), slots.into_iter().collect()));
    // `expect` would add the Debug code of the errors to the WASM build.
    Placement::slots(before.base(), named.collect()).unwrap_or_else(|_| unreachable!("every slot has one owner"))
}

/// The length and first slot of each shard's ranges, shortest first.
fn ranges_by_size(owners: &[u16], shards: usize) -> Vec<Vec<(u32, u32)>> {
    let (mut ranges, mut first) = (vec![Vec::new(); shards], 0);
    for run in owners.chunk_by(|left, right| left == right) {
        if run[0] != FREE {
            ranges[usize::from(run[0])].push((run.len() as u32, first));
        }
        first += run.len() as u32;
    }
    ranges.iter_mut().for_each(|ranges| ranges.sort_unstable());
    ranges
}

/// Each shard's exact share, rounded up or down. Rounding up goes first to shards that hold that slot already.
fn quotas(shards: &[Shard], held: &[u32], slots: u32) -> Vec<u32> {
    /// Remainders are compared in steps of a millionth of a slot, far above the error of the division.
    const STEPS: u32 = 1 << 20;
    let total_weight: f64 = shards.iter().map(Shard::weight).sum();
    let (mut quotas, mut claims) = (Vec::new(), Vec::new());
    for (index, shard) in shards.iter().enumerate() {
        let steps = (shard.weight() / total_weight * f64::from(slots) * f64::from(STEPS) + 0.5) as u64;
        let (quota, remainder) = ((steps / u64::from(STEPS)) as u32, (steps % u64::from(STEPS)) as u32);
        let holds_it = remainder > 0 && held[index] > quota;
        claims.push((STEPS - remainder + if holds_it { 0 } else { STEPS }, index as u32));
        quotas.push(quota);
    }
    claims.sort_unstable();
    let spare = slots - quotas.iter().sum::<u32>();
    claims.iter().take(spare as usize).for_each(|&(_, index)| quotas[index as usize] += 1);
    quotas
}

/// Frees whole ranges while they fit, and then cuts the rest where that adds the fewest ranges.
fn free_surpluses(owners: &mut [u16], mut ranges: Vec<Vec<(u32, u32)>>, surpluses: &mut [u32]) {
    for (ranges, surplus) in ranges.iter_mut().zip(surpluses.iter_mut()) {
        ranges.retain(|&(length, first)| {
            let stays = length > *surplus;
            if !stays {
                owners[first as usize..][..length as usize].fill(FREE);
                *surplus -= length;
            }
            stays
        });
    }
    for (shard, ranges) in ranges.iter().enumerate() {
        let cut = std::mem::take(&mut surpluses[shard]);
        let cost_beside = |slot: u32| match owners.get(slot as usize) {
            Some(&FREE) => 0,
            // That neighbour can make its own cut at the same place.
            Some(&neighbour) if surpluses[usize::from(neighbour)] > 0 => 1,
            _ => 2,
        };
        let ends = ranges.iter().flat_map(|&(length, first)| {
            [(cost_beside(first + length), first + length - cut), (cost_beside(first.wrapping_sub(1)), first)]
        });
        if let Some((_, first)) = ends.min_by_key(|&(cost, _)| cost) {
            owners[first as usize..][..cut as usize].fill(FREE);
        }
    }
}

/// Shards first grow the ranges that they have, to the right and to the left, and then take free slots in order.
fn fill_needs(owners: &mut [u16], needs: &mut [u32]) {
    for _ in 0..2 {
        for slot in 1..owners.len() {
            let neighbour = owners[slot - 1];
            if owners[slot] == FREE && neighbour != FREE && needs[usize::from(neighbour)] > 0 {
                owners[slot] = neighbour;
                needs[usize::from(neighbour)] -= 1;
            }
        }
        owners.reverse();
    }
    let takers = (0..).zip(needs).flat_map(|(shard, need)| std::iter::repeat_n(shard, *need as usize));
    owners.iter_mut().filter(|owner| **owner == FREE).zip(takers).for_each(|(owner, taker)| *owner = taker);
}
