use crate::mutate::Target;
use shardwise::Placement;
use shardwise::placement::SlotRanges;

#[test]
fn slot_ranges_hold_the_slots_written_and_round_trip() {
    let seeds = ["0-5460,9000-9100", "7", " 3 - 4 , 1,2", "4294967290-4294967295,0"];
    Target { cases: 20_000, seeds: &seeds, tokens: ", - ,5 -9 + 16383" }.text(|text, _| {
        let Ok(ranges) = text.parse::<SlotRanges>() else { return false };
        assert_eq!(ranges.to_string().parse(), Ok(ranges.clone()));
        assert!(ranges.bounds().windows(2).all(|pair| pair[0].1 + 1 < pair[1].0));

        let mut count = 0;
        for range in text.split(',').filter(|range| !range.trim().is_empty()) {
            let slots: Vec<u32> = range.split('-').map(|slot| slot.trim().parse().unwrap()).collect();
            let (first, last) = (slots[0], slots[slots.len() - 1]);
            assert!(ranges.bounds().iter().any(|&(start, end)| start <= first && last <= end));
            count += u64::from(last - first) + 1;
        }
        assert_eq!(u64::from(ranges.len()), count.min(u32::MAX.into()));
        true
    });
}

#[test]
fn a_stored_placement_round_trips_and_owns_every_hash() {
    let seeds = [
        r#"{"kind":"modulo","base":3,"shards":["a","b","c"]}"#,
        r#"{"kind":"slots","base":2,"shards":["a","b","idle"],"slots":["0-99,8192-16383","100-8191",""]}"#,
    ];
    Target { cases: 2_000, seeds: &seeds, tokens: r#"slots modulo "", ,"d" [] null 1 2048 2049"# }.bytes(
        |input, rng| {
            let Ok(placement) = serde_json::from_slice::<Placement>(input) else { return false };
            assert_eq!(serde_json::from_value::<Placement>(serde_json::json!(placement)).unwrap(), placement);
            for hash in [0, i32::MAX as u32, rng.u32(..) >> 1] {
                assert!(placement.index(hash) < placement.names().len());
            }
            true
        },
    );
}
