//! The core through its public interface. These tests need Rust alone.

mod hash;
mod ids;
mod keys;
mod placement;
mod text;
mod topology;

/// Random text from this alphabet.
fn text_of(rng: &mut fastrand::Rng, alphabet: &str, length: usize) -> String {
    let alphabet: Vec<char> = alphabet.chars().collect();
    (0..length).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
}

fn rows(jsonl: &str) -> Vec<serde_json::Value> {
    jsonl.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
