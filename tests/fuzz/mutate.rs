use fastrand::Rng;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

/// Text that tends to find edges in any parser.
const AWKWARD: &[&str] = &[
    "0",
    "-1",
    "65535",
    "65536",
    "4294967295",
    "4294967296",
    " ",
    "\r",
    "\n",
    "\0",
    "\\",
    "é",
    "中",
    "😀",
    "\u{FEFF}",
];

pub struct Target<'corpus, Seed> {
    /// How many inputs a default run tries.
    pub cases: usize,
    pub seeds: &'corpus [Seed],
    /// Pieces of the parser's syntax, with spaces between them.
    pub tokens: &'corpus str,
}

impl<Seed: AsRef<[u8]>> Target<'_, Seed> {
    /// `check` asserts the properties and tells whether the parser accepted the input. Mutations build on accepted
    /// inputs, and a run must see both outcomes, or it has tested only one side.
    pub fn bytes(&self, mut check: impl FnMut(&[u8], &mut Rng) -> bool) {
        let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect(name));
        let mut rng = Rng::with_seed(setting("SHARDWISE_FUZZ_SEED").unwrap_or(8));
        let deadline = setting("SHARDWISE_FUZZ_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
        let tokens: Vec<&str> = self.tokens.split(' ').chain(AWKWARD.iter().copied()).collect();
        let mut corpus: Vec<Vec<u8>> = self.seeds.iter().map(|seed| seed.as_ref().to_vec()).collect();
        let (mut cases, mut accepted) = (0, 0);
        while deadline.map_or(cases < self.cases, |deadline| Instant::now() < deadline) {
            let origin = rng.usize(..self.seeds.len());
            let mut input =
                if rng.u8(..8) == 0 { self.seeds[origin].as_ref().to_vec() } else { corpus[origin].clone() };
            for _ in 0..rng.usize(1..=3) {
                mutate(&mut input, &corpus, &tokens, &mut rng);
            }
            let Ok(is_accepted) = catch_unwind(AssertUnwindSafe(|| check(&input, &mut rng))) else {
                panic!("case {cases} failed on b\"{}\"", input.escape_ascii());
            };
            if is_accepted {
                accepted += 1;
                corpus[origin] = input;
            }
            cases += 1;
        }
        println!("{accepted} of {cases} inputs were accepted");
        assert!(0 < accepted && accepted < cases);
    }

    pub fn text(&self, mut check: impl FnMut(&str, &mut Rng) -> bool) {
        self.bytes(|input, rng| check(&String::from_utf8_lossy(input), rng));
    }
}

fn mutate(input: &mut Vec<u8>, corpus: &[Vec<u8>], tokens: &[&str], rng: &mut Rng) {
    let donor = &corpus[rng.usize(..corpus.len())];
    let (span, donated) = if rng.bool() {
        (any_span(input, rng), any_span(donor, rng))
    } else {
        (word_span(input, rng), word_span(donor, rng))
    };
    let replacement = match rng.u8(..7) {
        0 => Vec::new(),
        1 => vec![rng.u8(..)],
        2 => input[span.clone()].repeat(rng.usize(2..=4)),
        3 | 4 => donor[donated].to_vec(),
        _ => tokens[rng.usize(..tokens.len())].into(),
    };
    input.splice(span, replacement);
}

fn any_span(input: &[u8], rng: &mut Rng) -> std::ops::Range<usize> {
    let start = rng.usize(..=input.len());
    let longest = [0, 1, 4, 40][rng.usize(..4)];
    start..start + rng.usize(..=longest.min(input.len() - start))
}

/// Changing a whole name or number leaves the syntax whole, and so reaches the checks behind it.
fn word_span(input: &[u8], rng: &mut Rng) -> std::ops::Range<usize> {
    let (before, after) = input.split_at(rng.usize(..=input.len()));
    let in_word = |byte: &&u8| byte.is_ascii_alphanumeric();
    before.len() - before.iter().rev().take_while(in_word).count()
        ..before.len() + after.iter().take_while(in_word).count()
}
