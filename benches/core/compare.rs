//! Takes rounds of our side and the peers' in turn, and prints one JSON line for each comparison.
#![allow(dead_code, reason = "each benchmark that includes this file uses a part of it")]

use serde_json::json;
use std::time::{Duration, Instant};

/// How many times each side is measured, after one round to warm up.
pub const ROUNDS: usize = 5;

/// Runs one round and gives its rate.
pub type Side<'run> = &'run mut dyn FnMut() -> f64;

/// Whether the arguments name this feature, or name none.
pub fn is_selected(feature: &str) -> bool {
    let mut features = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).peekable();
    features.peek().is_none() || features.any(|selected| selected == feature)
}

/// Repeats `work`, which handles `items` each time, for at least `duration`, and gives the items per second.
pub fn rate<T>(items: usize, duration: Duration, mut work: impl FnMut() -> T) -> f64 {
    let (start, mut done) = (Instant::now(), 0);
    loop {
        std::hint::black_box(work());
        done += items;
        if start.elapsed() >= duration {
            return done as f64 / start.elapsed().as_secs_f64();
        }
    }
}

/// What is being measured.
#[derive(Clone, Copy)]
pub struct Row<'text> {
    pub feature: &'text str,
    pub interface: &'text str,
    pub input: &'text str,
    pub unit: &'text str,
}

impl Row<'_> {
    /// Measures what has no fair peer.
    pub fn alone(self, mut ours: impl FnMut() -> f64) {
        println!("{}", self.line(&alternate(&mut [&mut ours])[0]));
    }

    /// Measures a cost that has no fair peer, and should be at most `limit`.
    pub fn within(self, limit: f64, mut ours: impl FnMut() -> f64) {
        let mut line = self.line(&alternate(&mut [&mut ours])[0]);
        line["limit"] = json!(limit);
        println!("{line}");
    }

    /// Reports a figure that is too slow to take in rounds, and that may have a `limit`.
    pub fn once(self, figure: f64, limit: Option<f64>) {
        let mut line = self.line(&[figure]);
        limit.inspect(|&limit| line["limit"] = json!(limit));
        println!("{line}");
    }

    /// Measures against a peer, whose rate ours should be `target` times.
    pub fn against(self, peer: &str, target: f64, ours: impl FnMut() -> f64, mut theirs: impl FnMut() -> f64) {
        self.against_fastest(target, ours, vec![(peer, &mut theirs)]);
    }

    /// Measures against several peers, and reports the one with the best median.
    pub fn against_fastest(self, target: f64, mut ours: impl FnMut() -> f64, peers: Vec<(&str, Side<'_>)>) {
        let (mut names, mut sides) = (Vec::new(), vec![&mut ours as Side<'_>]);
        for (name, side) in peers {
            names.push(name);
            sides.push(side);
        }
        let rates = alternate(&mut sides);
        let fastest = names.iter().zip(&rates[1..]).max_by(|(_, a), (_, b)| median(a).total_cmp(&median(b)));
        let (peer, theirs) = fastest.expect("there is a peer");
        let mut line = self.line(&rates[0]);
        (line["peer"], line["theirs"], line["target"]) = (json!(peer), json!(theirs), json!(target));
        println!("{line}");
    }

    fn line(self, ours: &[f64]) -> serde_json::Value {
        let Self { feature, interface, input, unit } = self;
        json!({ "feature": feature, "interface": interface, "input": input, "unit": unit, "ours": ours })
    }
}

fn alternate(sides: &mut [Side<'_>]) -> Vec<Vec<f64>> {
    let mut round = || sides.iter_mut().map(|side| side()).collect::<Vec<_>>();
    let warm_up = round();
    let rounds: Vec<_> = (0..ROUNDS).map(|_| round()).collect();
    (0..warm_up.len()).map(|side| rounds.iter().map(|rates| rates[side]).collect()).collect()
}

fn median(rates: &[f64]) -> f64 {
    let mut sorted = rates.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}
