use shardwise::Placement;
use shardwise::analysis::{Analysis, Balance, Generator, IdKind, MAX_SWEEP, Sweep, Verdict};
use std::collections::BTreeSet;

fn modulo(shards: u32) -> Placement {
    Placement::modulo((0..shards).map(|number| number.to_string()).collect()).unwrap()
}

fn ids(generator: &mut Generator, count: u32) -> Vec<String> {
    let mut ids = Vec::new();
    generator.generate(count, |id, hash| {
        ids.push(String::from_utf8(id.to_vec()).unwrap());
        assert_eq!(hash, shardwise::hash(ids.last().unwrap()));
    });
    ids
}

#[test]
fn the_verdict_tells_skew_from_noise() {
    let verdict = |counts: &[u64]| Balance::new(counts, &[0.5, 0.5]).verdict;
    assert_eq!(verdict(&[0, 0]), Verdict::TooFew);
    assert_eq!(verdict(&[6, 1]), Verdict::TooFew);
    assert_eq!(verdict(&[12, 8]), Verdict::TooFew);
    assert_eq!(verdict(&[20, 0]), Verdict::Skewed);
    assert_eq!(verdict(&[60, 40]), Verdict::Even);
    assert_eq!(verdict(&[600, 400]), Verdict::Skewed);
    assert_eq!(verdict(&[510_000, 490_000]), Verdict::SlightlySkewed);
    assert_eq!(Balance::new(&[1000], &[1.0]).verdict, Verdict::Even);
}

#[test]
fn counts_are_held_against_each_shards_own_share() {
    let balance = Balance::new(&[700, 300, 0], &[0.75, 0.25, 0.0]);
    assert!((balance.chi_square - (2500.0 / 750.0 + 2500.0 / 250.0)).abs() < 1e-9);
    assert_eq!((balance.fullest_over_mean, balance.fullest_over_expected), (1.4, 1.2));
    assert_eq!(Balance::new(&[750, 250], &[0.75, 0.25]).verdict, Verdict::Even);
}

#[test]
fn random_samples_are_called_skewed_about_once_in_a_thousand() {
    let mut rng = fastrand::Rng::with_seed(1);
    for shards in [2, 5, 16] {
        let is_false_alarm = |_: &u32| {
            let mut counts = vec![0; shards];
            (0..40 * shards).for_each(|_| counts[rng.usize(..shards)] += 1);
            Balance::new(&counts, &vec![1.0 / shards as f64; shards]).verdict != Verdict::Even
        };
        assert!((0..3000).filter(is_false_alarm).count() <= 9, "{shards} shards");
    }
}

#[test]
fn ids_with_white_space_at_either_end_are_pointed_out() {
    let mut analysis = Analysis::new(modulo(2));
    for id in ["a b", "中", "à", " a", "a\t", "a\u{a0}", "\u{3000}中", "a\u{200b}", "\u{feff}a", " ", ""] {
        analysis.add(id.as_bytes(), shardwise::hash(id));
    }
    let distribution = analysis.distribution();
    assert_eq!((distribution.total, distribution.padded.count), (11, 7));
    assert_eq!(distribution.padded.examples, [" a", "a\t", "a\u{a0}", "\u{3000}中", "a\u{200b}"]);
}

#[test]
fn a_sweep_equals_counting_at_each_shard_count() {
    let mut rng = fastrand::Rng::with_seed(2);
    for (max_shards, count) in [(2, 100), (64, 40_000), (MAX_SWEEP, 2000)] {
        let hashes: Vec<u32> = (0..count).map(|_| rng.u32(..1 << 31)).chain([0, i32::MAX as u32]).collect();
        let mut sweep = Sweep::new(max_shards);
        hashes.iter().for_each(|&hash| sweep.add(hash));
        let points = sweep.points();
        assert!(points.iter().map(|point| point.shards).eq(2..=max_shards));
        for point in points {
            let mut counts = vec![0; point.shards as usize];
            hashes.iter().for_each(|hash| counts[(hash % point.shards) as usize] += 1);
            let alone = Balance::new(&counts, &vec![1.0 / counts.len() as f64; counts.len()]);
            let (chi_square_limit, verdict) = (alone.chi_square_limit, alone.verdict);
            assert_eq!(Balance { chi_square_limit, verdict, ..point.balance }, alone);
            assert!(point.balance.chi_square_limit >= chi_square_limit);
        }
    }
}

#[test]
fn generators_never_repeat_and_give_the_same_ids_in_any_steps() {
    for kind in IdKind::ALL {
        assert_eq!(kind.name().parse(), Ok(kind));
        let all = ids(&mut Generator::new(kind, 7), 70_000);
        assert_eq!(all.iter().collect::<BTreeSet<_>>().len(), all.len(), "{kind:?}");
        let mut generator = Generator::new(kind, 7);
        assert_eq!([ids(&mut generator, 3), ids(&mut generator, 7)].concat(), all[..10]);
        let counts_up = matches!(kind, IdKind::Sequential | IdKind::Prefixed);
        assert_eq!(ids(&mut Generator::new(kind, 8), 10) == all[..10], counts_up);
    }
}

#[test]
fn generated_ids_have_their_shapes() {
    let first = IdKind::ALL.map(|kind| ids(&mut Generator::new(kind, 1), 1).remove(0));
    assert_eq!(
        first,
        [
            "1",
            "user1",
            "59679f15-802a-4b28-bdbb-88d35d58c7eb",
            "13804215951",
            "hazy.birch3141468@example.net",
            "宋丽勇"
        ]
    );
    let mut orders = Generator::new(IdKind::Prefixed, 1).with_prefix("订单-").with_start(99);
    assert_eq!(ids(&mut orders, 2), ["订单-99", "订单-100"]);
    assert!(ids(&mut Generator::new(IdKind::Phone, 3), 5000).iter().all(|phone| phone.len() == 11));
    for uuid in ids(&mut Generator::new(IdKind::Uuid, 3), 5000) {
        assert!(uuid.split('-').map(str::len).eq([8, 4, 4, 4, 12]), "{uuid}");
        assert!(uuid.chars().all(|c| "0123456789abcdef-".contains(c)), "{uuid}");
        assert!(&uuid[14..15] == "4" && "89ab".contains(&uuid[19..20]), "{uuid}");
    }
}

#[test]
fn a_sweep_of_random_ids_seldom_names_any_shard_count() {
    let mut rng = fastrand::Rng::with_seed(1);
    let is_false_alarm = |_: &u32| {
        let mut sweep = Sweep::new(64);
        (0..1000).for_each(|_| sweep.add(rng.u32(..1 << 31)));
        sweep.points().iter().any(|point| matches!(point.balance.verdict, Verdict::Skewed | Verdict::SlightlySkewed))
    };
    assert!((0..300).filter(is_false_alarm).count() <= 2);
}
