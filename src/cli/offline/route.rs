//! `shardwise route`

use super::id_file::{IdFormat, IdSink, print_warnings};
use super::text::printable;
use crate::context::{Context, print_json, print_line, print_table};
use anyhow::{Context as _, Result, bail};
use serde_json::{Value, json};
use shardwise::ids::checked_hash;
use shardwise::keys::{KeyOwner, jdk};
use shardwise::topology::Servers;
use shardwise::{Route, RouteWriter, Shard, Topology};
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

/// Show the shard of ids, or of a Redis key
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("subject").required(true).args(["id", "ids", "key"]))]
pub struct Args {
    /// The ids, exactly as the application gives them
    #[arg(allow_negative_numbers = true)]
    id: Vec<String>,
    /// Route one id a line (- is stdin), and print the id, shard and primary with tabs between
    #[arg(long, value_name = "FILE")]
    ids: Option<PathBuf>,
    /// Find the id in a Redis key by the topology's `keys` rules, and route that
    #[arg(long)]
    key: Option<OsString>,
    /// The key is written in hex, as a binary or JDK-serialized key must be
    #[arg(long, conflicts_with_all = ["id", "ids"])]
    hex: bool,
    #[command(flatten)]
    format: IdFormat,
}

const EXAMPLES: &str = "\
Examples:
  shardwise route user1 user2
  shardwise route --ids users.txt --json
  cut -f1 access.log | shardwise route --ids -
  shardwise route --key cart:user1
  shardwise route --key aced0005740007636172743a3432 --hex";

impl Args {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let topology = context.load_topology()?;
        if let Some(path) = &self.ids {
            print_warnings(&self.format.read(path, &mut RouteLines::new(&topology, context.json))?);
        } else if let Some(key) = self.key {
            let key = if self.hex { from_hex(&key.to_string_lossy())? } else { key.into_encoded_bytes() };
            route_key(&topology, &key, context.json)?;
        } else {
            route_ids(&topology, &self.id, context.json)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn route_ids(topology: &Topology, ids: &[String], json: bool) -> Result<()> {
    let hashes = ids.iter().map(|id| checked_hash(id.as_bytes())).collect::<Result<Vec<_>, _>>()?;
    if json {
        let mut lines = RouteLines::new(topology, json);
        ids.iter().zip(hashes).for_each(|(id, hash)| lines.add(id.as_bytes(), hash));
        return lines.flush();
    }
    let rows = ids.iter().zip(hashes).flat_map(|(id, hash)| rows(id, &topology.route_hash(hash)));
    print_table(&["id", "hash", "shard", "primary", "replicas", "database"], rows)
}

/// One row, or one for each end of a move.
fn rows(id: &str, route: &Route<'_>) -> Vec<Vec<String>> {
    let row = |label: &str, shard: &Shard| {
        let endpoints = shard.endpoints();
        let replicas: Vec<_> = endpoints.replicas.iter().map(ToString::to_string).collect();
        vec![
            printable(id).into_owned(),
            route.hash.to_string(),
            format!("{label}{}", shard.name()),
            primary(shard),
            if replicas.is_empty() { "-".to_owned() } else { replicas.join(", ") },
            endpoints.database.to_string(),
        ]
    };
    match route.leaving {
        None => vec![row("", route.shard)],
        Some(source) => vec![row("moving from ", source), row("moving to ", route.shard)],
    }
}

fn primary(shard: &Shard) -> String {
    match shard.servers() {
        Servers::Fixed { primary, .. } => primary.to_string(),
        Servers::Sentinel { master_name, .. } => format!("Sentinel master {}", printable(master_name)),
    }
}

fn route_key(topology: &Topology, key: &[u8], json: bool) -> Result<()> {
    let rules = topology.file();
    let text = String::from_utf8_lossy(&jdk::unwrap(key)).into_owned();
    let is_jdk = jdk::decode(key).is_some();
    let subject = format!("key \"{}\"{}", printable(&text), if is_jdk { " (JDK-serialized)" } else { "" });
    match topology.rules().owner(key) {
        KeyOwner::Id { id, rule } if json => {
            let mut object = Vec::new();
            RouteWriter::new(topology).write(&mut object, &id, &topology.route(&id));
            let mut object: Value = serde_json::from_slice(&object)?;
            (object["key"], object["jdk"], object["rule"]) = (json!(text), json!(is_jdk), json!(rules.keys[rule]));
            print_json(&object)
        }
        KeyOwner::Id { id, rule } => {
            print_line(format_args!("{subject} matches the rule \"{}\"", printable(&rules.keys[rule])))?;
            route_ids(topology, &[id.into_owned()], false)
        }
        KeyOwner::Pinned(pattern) if json => {
            print_json(&json!({ "key": text, "jdk": is_jdk, "pinned": rules.pinned[pattern] }))
        }
        KeyOwner::Pinned(pattern) => print_line(format_args!(
            "{subject} is pinned by \"{}\": it has no id, and stays where it is",
            printable(&rules.pinned[pattern])
        )),
        KeyOwner::Unmatched if rules.keys.is_empty() => {
            bail!("the topology has no \"keys\" rules to find the id in {subject}; add one such as \"user:<id>:*\"")
        }
        KeyOwner::Unmatched => bail!("{subject} matches no rule; add a pattern for it to \"keys\" or \"pinned\""),
    }
}

fn from_hex(text: &str) -> Result<Vec<u8>> {
    hex::decode(text.replace(char::is_whitespace, ""))
        .ok()
        .context("with --hex the key must be pairs of hex digits, such as aced0005")
}

/// Prints a line for each id, a chunk of input at a time.
struct RouteLines<'topology> {
    topology: &'topology Topology,
    json: Option<RouteWriter>,
    /// What follows the id on a line of text, for each shard.
    line_ends: Vec<String>,
    out: Vec<u8>,
}

impl<'topology> RouteLines<'topology> {
    fn new(topology: &'topology Topology, json: bool) -> Self {
        let line_end = |shard: &Shard| format!("\t{}\t{}\n", shard.name(), primary(shard));
        let line_ends = topology.shards().iter().map(line_end).collect();
        Self { topology, json: json.then(|| RouteWriter::new(topology)), line_ends, out: Vec::new() }
    }
}

impl IdSink for RouteLines<'_> {
    const STREAMS: bool = true;

    #[inline(always)]
    fn add(&mut self, id: &[u8], hash: u32) {
        let route = self.topology.route_hash(hash);
        if let Some(writer) = &self.json {
            writer.write(&mut self.out, str::from_utf8(id).expect("an id with a hash is UTF-8"), &route);
            return self.out.push(b'\n');
        }
        // 0xC2 starts the UTF-8 of every control character beyond ASCII.
        if id.iter().fold(false, |found, &byte| found | byte.is_ascii_control() | (byte == 0xC2)) {
            self.out.extend_from_slice(printable(&String::from_utf8_lossy(id)).as_bytes());
        } else {
            self.out.extend_from_slice(id);
        }
        match route.leaving {
            None => self.out.extend_from_slice(self.line_ends[route.index].as_bytes()),
            Some(source) => {
                for part in ["\t", source.name(), " -> ", route.shard.name(), "\tmoving\n"] {
                    self.out.extend_from_slice(part.as_bytes());
                }
            }
        }
    }

    fn flush(&mut self) -> Result<()> {
        std::io::stdout().write_all(&self.out)?;
        self.out.clear();
        Ok(())
    }
}
