//! Tells real skew from sampling noise, by Pearson's chi-square test.

use serde::Serialize;

/// The test is not valid with fewer ids than this expected on some shard.
const VALID_COUNT: f64 = 5.0;
/// With fewer than this on the average shard, finding no skew says little.
const TELLING_COUNT: f64 = 30.0;
/// The normal deviate that chance exceeds once in a thousand samples.
const RARE_DEVIATE: f64 = 3.09;
/// Real skew is slight while every shard is this close to its expected count.
const SLIGHT_SKEW: f64 = 0.05;

/// What the counts say about the spread.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The sample is too small to judge.
    TooFew,
    /// Chance explains the differences.
    Even,
    /// Chance does not explain them, but every shard is within 5% of its expected count.
    SlightlySkewed,
    /// Chance does not explain them, and they are larger.
    Skewed,
}

/// How even some counts are.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Balance {
    /// The largest count over the mean count.
    pub fullest_over_mean: f64,
    /// The largest ratio of a count to its expected count. It differs from the above where shards have weights.
    pub fullest_over_expected: f64,
    /// The smallest such ratio.
    pub emptiest_over_expected: f64,
    /// Pearson's statistic.
    pub chi_square: f64,
    /// The value of it that chance exceeds about once in a thousand samples, or in a thousand sweeps.
    pub chi_square_limit: f64,
    /// The number of ids from which the verdict is never [`Verdict::TooFew`].
    pub ids_needed: u64,
    /// What follows.
    pub verdict: Verdict,
}

impl Balance {
    /// Holds each shard's count against its expected share. The shares add up to 1.
    pub fn new(counts: &[u64], shares: &[f64]) -> Self {
        Self::beyond(RARE_DEVIATE, counts, shares)
    }

    /// The same for one of several tests. Each is stricter, so that chance fails any of them as rarely as a lone test.
    pub(super) fn among(tests: u32, counts: &[u64], shares: &[f64]) -> Self {
        // Bonferroni's correction. The normal tail beyond this deviate is at most the usual one over `tests`.
        Self::beyond((RARE_DEVIATE * RARE_DEVIATE + 2.0 * f64::from(tests).ln()).sqrt(), counts, shares)
    }

    fn beyond(deviate: f64, counts: &[u64], shares: &[f64]) -> Self {
        let total = counts.iter().sum::<u64>() as f64;
        let (mut chi_square, mut shards, mut smallest_share) = (0.0, 0.0, 1.0f64);
        let (mut largest, mut fullest, mut emptiest) = (0, 0.0f64, 1.0f64);
        for (&count, &share) in counts.iter().zip(shares).filter(|&(_, &share)| share > 0.0) {
            let expected = total.max(1.0) * share;
            let ratio = count as f64 / expected;
            chi_square += total * share * (ratio - 1.0) * (ratio - 1.0);
            (largest, fullest, emptiest) = (largest.max(count), fullest.max(ratio), emptiest.min(ratio));
            (shards, smallest_share) = (shards + 1.0, smallest_share.min(share));
        }
        let valid_from = (VALID_COUNT / smallest_share).round();
        let ids_needed = valid_from.max(TELLING_COUNT * shards);
        let chi_square_limit = chi_square_limit(shards - 1.0, deviate);
        let verdict = if total >= valid_from && chi_square > chi_square_limit {
            if (fullest - 1.0).max(1.0 - emptiest) <= SLIGHT_SKEW { Verdict::SlightlySkewed } else { Verdict::Skewed }
        } else if total < ids_needed {
            Verdict::TooFew
        } else {
            Verdict::Even
        };
        Self {
            fullest_over_mean: largest as f64 * shards / total.max(1.0),
            fullest_over_expected: fullest,
            emptiest_over_expected: emptiest,
            chi_square,
            chi_square_limit,
            ids_needed: ids_needed as u64,
            verdict,
        }
    }

    /// The verdict in plain words.
    pub fn summary(&self) -> String {
        let range = format!(
            "shards hold from {} to {} of their expected ids",
            percent(self.emptiest_over_expected),
            percent(self.fullest_over_expected)
        );
        match self.verdict {
            Verdict::TooFew => {
                format!("Too few ids to tell skew from sampling noise: use at least {}.", self.ids_needed)
            }
            Verdict::Even => format!("Even: {range}, which is within sampling noise."),
            Verdict::SlightlySkewed => format!("Nearly even: {range}. That is more than sampling noise, but small."),
            Verdict::Skewed => format!("Skewed: {range}, which sampling noise does not explain."),
        }
    }
}

/// Wilson and Hilferty's approximation, which needs no gamma function.
fn chi_square_limit(freedom: f64, deviate: f64) -> f64 {
    if freedom < 1.0 {
        return 0.0;
    }
    let variance = 2.0 / (9.0 * freedom);
    let root = 1.0 - variance + deviate * variance.sqrt();
    freedom * root * root * root
}

/// Formats integers only, which keeps float formatting out of the WASM build.
fn percent(ratio: f64) -> String {
    let tenths = (1000.0 * ratio + 0.5) as u64;
    format!("{}.{}%", tenths / 10, tenths % 10)
}
