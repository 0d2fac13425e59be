use serde_json::json;
use shardwise::Topology;
use shardwise::plan::{Plan, Strategy};
use shardwise::topology::TopologyFile;

/// Shards by number and weight.
fn list(shards: impl IntoIterator<Item = (u32, f64)>) -> TopologyFile {
    let shard = |(number, weight)| json!({"name": format!("s{number}"), "primary": format!("127.0.0.1:{}", 7000 + number), "weight": weight});
    TopologyFile::parse(&json!({"shards": shards.into_iter().map(shard).collect::<Vec<_>>()}).to_string()).unwrap()
}

fn equal(count: u32) -> TopologyFile {
    list((0..count).map(|number| (number, 1.0)))
}

fn plan(from: u32, to: u32, strategy: Strategy) -> Plan {
    Plan::new(&equal(from).try_into().unwrap(), equal(to), strategy).unwrap()
}

fn range_count(topology: &Topology) -> usize {
    topology.placement().ranges().iter().map(|slots| slots.bounds().len()).sum()
}

#[test]
fn one_more_shard_moves_nearly_all_under_modulo_and_one_share_when_rebalanced() {
    for count in [1, 2, 8, 16, 1024] {
        let share = 1.0 / f64::from(count + 1);
        let modulo = plan(count, count + 1, Strategy::AsWritten);
        let movement = modulo.movement();
        assert!((movement.moved_fraction - (1.0 - share)).abs() < 1e-9);
        assert!((movement.minimum_fraction - share).abs() < 1e-9);
        let rebalanced = plan(count, count + 1, Strategy::Rebalance).movement().moved_fraction;
        assert!((rebalanced - share).abs() < 1e-4);
        assert!((rebalanced - modulo.rebalanced_fraction()).abs() < 1e-12);
    }
}

#[test]
fn any_series_of_changes_moves_the_minimum_and_follows_the_weights() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..12 {
        let mut topology: Topology = equal(rng.u32(1..40)).try_into().unwrap();
        for _ in 0..6 {
            let weights = [1.0, 1.0, 1.0, 0.1, 2.5, 30.0];
            let mut shards: Vec<_> = (0..40).map(|number| (number, weights[rng.usize(..6)])).collect();
            rng.shuffle(&mut shards);
            shards.truncate(rng.usize(1..=40));
            let total: f64 = shards.iter().map(|shard| shard.1).sum();
            let plan = Plan::new(&topology, list(shards.clone()), Strategy::Rebalance).unwrap();
            let (movement, slot) = (plan.movement(), 1.0 / plan.topology().placement().owners().len() as f64);
            let mut minimum = 0.0;
            for (load, (_, weight)) in movement.shards.iter().zip(&shards) {
                assert!((load.after - weight / total).abs() < slot);
                minimum += f64::max(weight / total - load.before, 0.0);
            }
            assert!((movement.moved_fraction - minimum).abs() < 0.005);
            assert!((movement.moved_fraction - movement.minimum_fraction).abs() < 1e-9);

            topology = Topology::parse(&plan.topology().file().to_json()).unwrap().settled();
            shards.reverse();
            let again = Plan::new(&topology, list(shards), Strategy::Rebalance).unwrap();
            assert_eq!(again.movement().moved_fraction, 0.0);
            assert!(again.topology().previous().is_none());
        }
    }
}

#[test]
fn ranges_stay_few_over_repeated_growth() {
    let mut topology: Topology = equal(2).try_into().unwrap();
    for count in 3..=64 {
        topology = Plan::new(&topology, equal(count), Strategy::Rebalance).unwrap().topology().settled();
        // Every shard must give some slots at each step, and a cut of its own each time would make count² / 2.
        assert!(range_count(&topology) <= (count + count * count * 3 / 10) as usize, "{count} shards");
    }
}

#[test]
fn a_sample_agrees_with_routing_and_with_the_exact_figure() {
    for (from, to, strategy) in [(4, 6, Strategy::AsWritten), (5, 3, Strategy::Rebalance)] {
        let plan = plan(from, to, strategy);
        let (mut sample, mut moving, mut rng) = (plan.sample(), 0, fastrand::Rng::with_seed(2));
        for hash in (0..100_000).map(|_| rng.u32(..1 << 31)) {
            sample.add(hash);
            moving += u64::from(plan.topology().route_hash(hash).leaving.is_some());
        }
        let (sampled, exact) = (sample.movement(), plan.movement());
        assert_eq!((sampled.total, sampled.moved), (100_000, moving));
        assert_eq!(sampled.movement.transfers.len(), exact.transfers.len());
        for (sampled, exact) in sampled.movement.transfers.iter().zip(&exact.transfers) {
            assert_eq!((sampled.from, sampled.to), (exact.from, exact.to));
            assert!((sampled.share - exact.share).abs() < 0.005);
        }
    }
}
