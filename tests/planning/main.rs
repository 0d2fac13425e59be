//! Analysis and planning, in the core alone.

mod analysis;
#[cfg(feature = "csv")]
mod id_files;
mod moving;
mod rebalance;
