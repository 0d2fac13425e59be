//! Routing and analysing files of ids. The commands' times include starting them.

use crate::ROUND;
use crate::compare::{Row, rate};
use crate::folder::Folder;
use crate::inputs::{Ids, describe, topology};
use shardwise::analysis::Analysis;
use shardwise::ids::IdLines;
use shardwise::placement::Kind::{self, Modulo, Slots};

const ROUTE: &str = "route --ids ids.txt";
const ANALYZE: &str = "analyze --ids ids.txt --json";
/// Fifty million ids a second.
const MOST_NANOSECONDS_PER_SHORT_ID: f64 = 20.0;

pub fn route() {
    against_python("route", ROUTE, |output| output);
}

pub fn analyze() {
    let counts = |output: Vec<u8>| serde_json::from_slice::<serde_json::Value>(&output).unwrap()["counts"].take();
    against_python("analyze", ANALYZE, counts);
    for (ids, count, shards, kind) in [
        (Ids::Numbers, 1_000_000, 64, Slots),
        (Ids::Numbers, 10_000_000, 64, Slots),
        (Ids::Emails, 1_000_000, 1024, Slots),
        (Ids::Emoji, 1_000_000, 2, Modulo),
    ] {
        let Case { input, lines, folder } = Case::new(ids, count, shards, kind);
        let placement = topology(shards, kind).placement().clone();
        let in_process = || {
            let (mut reader, mut analysis) = (IdLines::default(), Analysis::new(placement.clone()));
            reader.push(lines.as_bytes(), |id, hash| analysis.add(id, hash)).unwrap();
            assert_eq!(analysis.distribution().total, count as u64);
        };
        let command = || drop(folder.shardwise(ANALYZE));
        for (interface, work) in [("Rust", &in_process as &dyn Fn()), ("CLI", &command)] {
            let row = Row { feature: "analyze", interface, input: &input, unit: "ns/id" };
            let nanoseconds = || 1e9 / rate(count, ROUND, work);
            match ids {
                Ids::Numbers => row.within(MOST_NANOSECONDS_PER_SHORT_ID, nanoseconds),
                _ => row.alone(nanoseconds),
            }
        }
    }
}

/// `result` picks the part of the output on which both sides must agree.
fn against_python<T: PartialEq>(feature: &str, arguments: &str, result: fn(Vec<u8>) -> T) {
    for (ids, count, shards) in [
        (Ids::Numbers, 100_000, 2),
        (Ids::Numbers, 1_000_000, 2),
        (Ids::Uuids, 100_000, 1024),
        (Ids::Chinese, 100_000, 64),
    ] {
        let Case { input, folder, .. } = Case::new(ids, count, shards, Modulo);
        let (ours, theirs) =
            (|| folder.shardwise(arguments), || folder.python(&format!("{feature} topology.json ids.txt")));
        assert!(result(ours()) == result(theirs()), "the baseline does the same job");
        let row = Row { feature, interface: "CLI", input: &input, unit: "ids/s" };
        row.against("Python script", 2.0, || rate(count, ROUND, ours), || rate(count, ROUND, theirs));
    }
}

struct Case {
    input: String,
    lines: String,
    folder: Folder,
}

impl Case {
    fn new(ids: Ids, count: usize, shards: usize, kind: Kind) -> Self {
        let lines: String = ids.generate().take(count).map(|id| id + "\n").collect();
        let folder = Folder::with(&[("ids.txt", &lines), ("topology.json", &topology(shards, kind).file().to_json())]);
        Self { input: format!("{count} {ids}, {}", describe(shards, kind)), lines, folder }
    }
}
