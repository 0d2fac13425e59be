//! examples/visits.rs

use crate::support::*;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

#[test]
fn the_http_example_counts_visits_on_the_right_shard() {
    let [a, b] = servers();
    let cli = Cli::new(&file_of([&a, &b]));
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts that see this test's own package variables would run again.
    for (name, _) in
        std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    cargo.args(["run", "--quiet", "--features", "cli", "--example", "visits", "--"]).arg(cli.path("topology.json"));
    let mut service = cargo.arg("127.0.0.1:0").stdout(Stdio::piped()).spawn().unwrap();
    let url = BufReader::new(service.stdout.take().unwrap()).lines().next().unwrap().unwrap() + "/visits/user2";
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let replies = [agent.post(&url).send_empty(), agent.post(&url).send_empty(), agent.get(&url).call()];
    let bodies = replies.map(|reply| reply.and_then(|reply| reply.into_body().read_to_string()).ok());
    service.kill().unwrap();
    service.wait().unwrap();
    assert_eq!(bodies.map(Option::unwrap), ["1\n", "2\n", "2\n"]);
    assert_eq!(b.get("visits:user2").unwrap(), "2");
}
