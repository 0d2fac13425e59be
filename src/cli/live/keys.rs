//! `shardwise keys`

use super::{bytes, confirm, counted};
use crate::context::{Context, print_json, print_line, print_table};
use anyhow::Result;
use serde_json::json;
use shardwise::native::admin::{IdKey, IdKeys};
use std::process::ExitCode;

/// Show one id's keys, or erase them
///
/// It scans every primary, so it also finds keys of the id that lie on the wrong shard.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shardwise keys user1\n  shardwise keys user1 --delete")]
pub struct Args {
    /// The id, as the "keys" rules find it in a key
    #[arg(allow_negative_numbers = true)]
    id: String,
    /// Delete them, after asking
    #[arg(long)]
    delete: bool,
    /// Do not ask
    #[arg(long, short, requires = "delete")]
    yes: bool,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let found = IdKeys::find(context.load_listing()?, &self.id).await?;
        let keys = found.keys();
        found.unsearched().for_each(|cause| eprintln!("warning: not searched: {cause}"));
        if context.json {
            for key in keys {
                let mut line = json!(key);
                line["hex"] = hex::encode(&key.stored).into();
                print_json(&line)?;
            }
        } else if !keys.is_empty() {
            print_table(&["KEY", "SHARD", "TYPE", "MEMORY", "TTL"], keys.iter().map(row))?;
        }
        eprintln!("The id {:?} belongs on shard {}, and has {}.", self.id, found.shard(), counted(keys.len(), "key"));
        if let Some(id) = found.id_in(&self.id).filter(|_| keys.is_empty()) {
            eprintln!("That looks like a key of the id {id:?}, which is what to give.");
        }
        if self.delete {
            found.require_erasable()?;
            confirm("Delete them for good?", self.yes || keys.is_empty())?;
            match found.delete().await? {
                deleted if context.json => print_json(&json!({ "deleted": deleted }))?,
                deleted => print_line(format_args!("Deleted {}.", counted(deleted, "key")))?,
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn row(key: &IdKey) -> Vec<String> {
    let shard = if key.misplaced { format!("{} (misplaced)", key.shard) } else { key.shard.clone() };
    let ttl = key.ttl_ms.map_or("none".to_owned(), |ttl| format!("{} s", ttl.div_ceil(1000)));
    vec![key.key.clone(), shard, key.kind.clone(), key.bytes.map_or("-".to_owned(), bytes), ttl]
}
