//! Analysis and planning, in the core alone.

mod analysis;
#[cfg(feature = "csv")]
mod id_files;
mod moving;
#[cfg(feature = "csv")]
mod pasted_ids;
mod rebalance;
