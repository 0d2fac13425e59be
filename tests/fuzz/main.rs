//! Seeded mutation fuzzing of the parsers.
//!
//! By default each target runs a fixed number of cases. `SHARDWISE_FUZZ_SECONDS` runs each for that long instead, and
//! `SHARDWISE_FUZZ_SEED` picks other cases. A failure prints its input, to keep as a test beside the parser's others.

mod ids;
mod keys;
mod mutate;
mod placement;
#[cfg(feature = "spring")]
mod spring;
mod topology;

/// Stands in every password, so that a leak can be seen.
const SECRET: &str = "zqsecret";

#[track_caller]
fn assert_no_secret(shown: impl std::fmt::Debug) {
    let shown = format!("{shown:?}");
    assert!(!shown.to_lowercase().contains(SECRET), "a password is shown: {shown}");
}
