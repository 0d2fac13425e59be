//! `Topology::route` against the Java router's look-up, and against other Rust crates.

use crate::compare::{Row, rate};
use crate::inputs::{Ids, describe, topology};
use crate::{ROUND, script};
use pingora_ketama::{Bucket, Continuum};
use shardwise::Topology;
use shardwise::placement::Kind::{self, Modulo, Slots};
use std::hash::Hasher;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

pub fn against_crates() {
    for (ids, shards, kind) in [
        (Ids::Numbers, 2, Modulo),
        (Ids::Numbers, 1024, Slots),
        (Ids::Uuids, 2, Slots),
        (Ids::Uuids, 64, Modulo),
        (Ids::Emails, 2, Modulo),
        (Ids::Emails, 1024, Slots),
        (Ids::Chinese, 2, Modulo),
        (Ids::Chinese, 64, Slots),
        (Ids::Emoji, 2, Slots),
        (Ids::Emoji, 1024, Modulo),
        (Ids::Mixed, 2, Modulo),
        (Ids::Mixed, 64, Slots),
        (Ids::Letters(256), 64, Modulo),
    ] {
        Case::new(ids, shards, kind).against_crates();
    }
}

pub fn against_java() {
    for (ids, shards, kind, target) in [
        (Ids::Letters(10), 2, Modulo, 5.0),
        (Ids::Letters(10), 64, Slots, 5.0),
        (Ids::Letters(36), 2, Modulo, 10.0),
        (Ids::Letters(256), 2, Modulo, 10.0),
        (Ids::Uuids, 64, Slots, 10.0),
        (Ids::Numbers, 1024, Modulo, 5.0),
        (Ids::Numbers, 64, Slots, 5.0),
        (Ids::Emails, 64, Modulo, 5.0),
        (Ids::Mixed, 1024, Slots, 5.0),
        (Ids::Chinese, 2, Modulo, 2.0),
        (Ids::Chinese, 1024, Slots, 2.0),
        (Ids::Emoji, 64, Modulo, 2.0),
        (Ids::Emoji, 64, Slots, 2.0),
    ] {
        Case::new(ids, shards, kind).against_java(target);
    }
}

struct Case {
    input: String,
    ids: Vec<String>,
    topology: Topology,
}

impl Case {
    fn new(ids: Ids, shards: usize, kind: Kind) -> Self {
        // Too many for the branch predictor to learn their lengths, yet few enough to stay in the cache.
        let count = if matches!(ids, Ids::Letters(_) | Ids::Uuids) { 2_000 } else { 50_000 };
        let input = format!("{ids}, {}", describe(shards, kind));
        let ids = ids.generate().take(count).collect::<Vec<_>>();
        // The copy lies closely in memory, as the JVM's does after a collection.
        Self { input, ids: ids.clone(), topology: topology(shards, kind) }
    }

    fn row(&self) -> Row<'_> {
        Row { feature: "route", interface: "Rust", input: &self.input, unit: "ids/s" }
    }

    fn rate(&self, position: impl Fn(&str) -> usize) -> f64 {
        rate(self.ids.len(), ROUND, || black_box(&self.ids).iter().map(|id| position(id)).sum::<usize>())
    }

    fn ours(&self) -> f64 {
        self.rate(|id| self.topology.route(id).shard.index())
    }

    fn against_crates(&self) {
        let shards = self.topology.shards().len() as u32;
        let bucket = |shard| Bucket::new(([127, 0, 0, 1], 10_000 + shard as u16).into(), 1);
        let ring = Continuum::new(&(0..shards).map(bucket).collect::<Vec<_>>());
        let sip = jumphash::JumpHasher::new_with_keys(1, 2);
        let fnv = jumphash::CustomJumpHasher::new(Fnv(fnv::FnvHasher::default().finish()));
        self.row().against_fastest(
            2.0,
            || self.ours(),
            vec![
                ("pingora-ketama", &mut || self.rate(|id| ring.node(id.as_bytes()).unwrap().port().into())),
                ("jumphash", &mut || self.rate(|id| sip.slot(&id, shards) as usize)),
                ("jumphash with FNV", &mut || self.rate(|id| fnv.slot(&id, shards) as usize)),
            ],
        );
    }

    /// Each case has a JVM of its own, which compiles for these ids alone.
    fn against_java(&self, target: f64) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, self.ids.join("\n")).unwrap();
        let shards = self.topology.shards().len();
        let mut java = Command::new("java");
        java.arg(script("Baseline.java")).arg(file.path()).arg(shards.to_string());
        let mut java = java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("the baseline needs a JDK");
        let mut replies = BufReader::new(java.stdout.take().unwrap()).lines();
        let mut reply = || replies.next().expect("the baseline replies").unwrap().parse::<f64>().unwrap();

        let modulo = topology(shards, Modulo);
        let positions: usize = self.ids.iter().map(|id| modulo.route(id).index).sum();
        assert_eq!(reply(), positions as f64, "the baseline does the same job");
        let theirs = || {
            writeln!(java.stdin.as_ref().unwrap(), "{}", ROUND.as_millis()).unwrap();
            reply()
        };
        self.row().against("Java router", target, || self.ours(), theirs);
        assert!(java.wait().unwrap().success());
    }
}

/// FNV beats jumphash's default hasher on short ids, but the crate's own type cannot be cloned.
#[derive(Clone)]
struct Fnv(u64);

impl Hasher for Fnv {
    fn write(&mut self, bytes: &[u8]) {
        let mut hasher = fnv::FnvHasher::with_key(self.0);
        hasher.write(bytes);
        self.0 = hasher.finish();
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
