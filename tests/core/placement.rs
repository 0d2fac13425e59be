use crate::rows;
use shardwise::Placement;
use shardwise::placement::{MAX_SHARDS, SlotRanges, slot_count};

fn names(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("s{index}")).collect()
}

fn modulo(count: usize) -> Placement {
    Placement::modulo(names(count)).unwrap()
}

fn identity_table(base: u32) -> Placement {
    let row = slot_count(base) / base;
    let ranges = (0..base).map(|shard| format!("{}-{}", shard * row, (shard + 1) * row - 1).parse().unwrap());
    Placement::slots(base, names(base as usize).into_iter().zip(ranges).collect()).unwrap()
}

fn random_table(rng: &mut fastrand::Rng) -> Placement {
    let (base, mut slots, mut owner) = (rng.u32(1..9), vec![Vec::new(); 4], 0);
    for slot in 0..slot_count(base) {
        if rng.u32(..900) == 0 {
            owner = rng.usize(..4);
        }
        slots[owner].push(slot);
    }
    Placement::slots(base, names(4).into_iter().zip(slots.into_iter().map(SlotRanges::from_iter)).collect()).unwrap()
}

#[test]
fn modulo_is_the_remainder_for_every_shard_count() {
    let mut rng = fastrand::Rng::with_seed(4);
    for count in 1..=MAX_SHARDS as u32 {
        let placement = modulo(count as usize);
        let top = i32::MAX as u32 / count * count;
        for hash in
            [0, count - 1, count, top - 1, top, i32::MAX as u32].into_iter().chain((0..100).map(|_| rng.u32(..1 << 31)))
        {
            assert_eq!(placement.index(hash), (hash % count) as usize, "{hash} % {count}");
        }
    }
}

#[test]
fn the_identity_table_equals_modulo() {
    let mut rng = fastrand::Rng::with_seed(5);
    for base in (1..40).chain([131, 1000, 1024, 2048]) {
        let table = identity_table(base);
        assert_eq!(table, modulo(base as usize).to_slots());
        assert!(table.is_equivalent(&modulo(base as usize)));
        for hash in (0..2000).map(|_| rng.u32(..1 << 31)) {
            assert_eq!(table.index(hash), (hash % base) as usize);
        }
    }
}

#[test]
fn slots_are_frozen() {
    for row in rows(include_str!("../vectors/slots.jsonl")) {
        let [base, hash, slot] = ["base", "hash", "slot"].map(|field| row[field].as_u64().unwrap() as u32);
        assert_eq!(identity_table(base).slot(hash), slot, "{row}");
    }
}

#[test]
fn flows_match_a_sample_of_hashes() {
    let mut rng = fastrand::Rng::with_seed(6);
    for round in 0..8 {
        let before = if round % 2 == 0 { modulo(rng.usize(1..5)) } else { random_table(&mut rng) };
        let after = random_table(&mut rng);
        let mut errors = [[0.0f64; 4]; 4];
        for hash in (0..100_000).map(|_| rng.u32(..1 << 31)) {
            errors[before.index(hash)][after.index(hash)] += 1e-5;
        }
        before.flows(&after).iter().for_each(|flow| errors[flow.from][flow.to] -= flow.share);
        assert!(errors.as_flattened().iter().all(|error| error.abs() < 0.006), "{errors:?}");
    }
}

#[test]
fn order_matters_under_modulo_alone() {
    let reversed = Placement::modulo(names(3).into_iter().rev().collect()).unwrap();
    assert!(!modulo(3).is_equivalent(&reversed));
    let table = identity_table(3);
    let listed_backwards = names(3).into_iter().zip(table.ranges()).rev().collect();
    assert!(table.is_equivalent(&Placement::slots(3, listed_backwards).unwrap()));
}

#[test]
fn a_placement_survives_being_stored() {
    for placement in [modulo(5), random_table(&mut fastrand::Rng::with_seed(7))] {
        assert_eq!(serde_json::from_str::<Placement>(&serde_json::to_string(&placement).unwrap()).unwrap(), placement);
    }
}
