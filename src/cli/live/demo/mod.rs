//! `shardwise demo`

mod growth;

use super::signals::stop_signal;
use crate::context::{Context, print_json, print_line, print_table, save_topology};
use anyhow::{Context as _, Result, bail};
use serde_json::json;
use shardwise::Topology;
use shardwise::native::Client;
use shardwise::native::local::LocalServer;
use shardwise::native::proxy::{self, Proxy};
use shardwise::native::redis::{self, AsyncCommands};
use shardwise::topology::{ShardEntry, TopologyFile};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;

const USERS: [&str; 6] = ["user1", "user2", "1001", "1002", "用户1", "😀"];
const REPLICATION_WAIT_MS: u32 = 20_000;

/// Start two local primary/replica pairs, write some users' data, and read it back
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shardwise demo --grow\n  shardwise demo --keep --out demo.json")]
pub struct Args {
    /// Then add a third shard while a stock Redis client writes through the proxy
    #[arg(long)]
    grow: bool,
    /// Leave the servers running until Ctrl-C
    #[arg(long, requires = "out")]
    keep: bool,
    /// Write the demo's topology to this new file
    #[arg(long, value_name = "FILE", requires = "keep")]
    out: Option<PathBuf>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        if let Some(out) = self.out.as_ref().filter(|out| out.metadata().is_ok_and(|file| file.len() > 0)) {
            bail!("{} already exists; name a new file", out.display());
        }
        // The servers stop when this is dropped, however the demo ends.
        let mut servers = Vec::new();
        tokio::select! {
            biased;
            stopped = stop_signal() => stopped?,
            result = self.show(context, &mut servers) => result?,
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn show(&self, context: &Context, servers: &mut Vec<LocalServer>) -> Result<()> {
        let shards = vec![start_shard("a", servers)?, start_shard("b", servers)?];
        let keys = vec!["greeting:<id>".to_owned(), "visits:<id>".to_owned()];
        let mut topology = Topology::try_from(TopologyFile { keys, shards, ..TopologyFile::default() })?;
        eprintln!(
            "Started two shards, each a primary and a replica. Writing to the primaries, and reading the replicas:\n"
        );
        greet_users(context, &topology).await?;
        let mut options = proxy::Options::default();
        options.listen = Some(([127, 0, 0, 1], 0).into());
        let proxy = Proxy::start(topology.clone(), options).await?;
        let port = proxy.ports()[0].address.port();
        if self.grow {
            topology = growth::show(context, &topology, port, start_shard("c", servers)?).await?;
        }
        if let Some(out) = &self.out {
            save_topology(out, topology.file())?;
            eprintln!("\nThe servers and their proxy run until Ctrl-C. Try:\n  redis-cli -p {port} GET greeting:user1");
            eprintln!("  shardwise -t {} doctor", out.display());
            std::future::pending::<()>().await;
        }
        Ok(())
    }
}

fn start_shard(name: &str, servers: &mut Vec<LocalServer>) -> Result<ShardEntry> {
    let start = |config: &[&str]| match LocalServer::start(config) {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!(
            "the demo needs redis-server on the PATH; install it with `apt install redis-server`, `brew install redis` or \
             `micromamba install -c conda-forge redis-server`, or run `make demo` in the shardwise checkout"
        ),
        result => result.context("cannot start redis-server"),
    };
    let primary = start(&[])?;
    let replica = start(&[&format!("replicaof 127.0.0.1 {}", primary.port())])?;
    let entry = ShardEntry {
        name: name.to_owned(),
        primary: Some(primary.address().into()),
        replicas: vec![replica.address().into()],
        ..ShardEntry::default()
    };
    servers.extend([primary, replica]);
    Ok(entry)
}

/// Waits until a shard's replica has everything written so far, as it must before it is read.
async fn replicate(client: &Client, id: &str, write: &redis::Cmd) -> Result<()> {
    let mut pipeline = redis::pipe();
    pipeline.add_command(write.clone()).ignore().cmd("WAIT").arg(1).arg(REPLICATION_WAIT_MS);
    let (replicas,): (u32,) = pipeline.query_async(&mut client.write(id)).await?;
    anyhow::ensure!(replicas == 1, "a replica did not catch up");
    Ok(())
}

async fn greet_users(context: &Context, topology: &Topology) -> Result<()> {
    let client = Client::new(topology.clone())?;
    for id in USERS {
        replicate(&client, id, &redis::Cmd::set(format!("greeting:{id}"), format!("hello, {id}"))).await?;
    }
    let mut rows = Vec::new();
    for id in USERS {
        let value: String = client.read(id).get(format!("greeting:{id}")).await?;
        let route = topology.route(id);
        let endpoints = json!(route.shard.endpoints());
        if context.json {
            print_json(&json!({ "id": id, "hash": route.hash, "value": value, "route": endpoints }))?;
        }
        let addresses = [&endpoints["primary"], &endpoints["replicas"][0]]
            .map(|address| address.as_str().unwrap_or_default().to_owned());
        rows.push(
            [[id.to_owned(), route.hash.to_string(), route.shard.name().to_owned()].as_slice(), &addresses, &[value]]
                .concat(),
        );
    }
    if context.json {
        return Ok(());
    }
    print_table(&["ID", "HASH", "SHARD", "WRITTEN TO", "READ FROM", "VALUE"], rows)?;
    print_line("")
}
