use crate::mutate::Target;
use crate::{SECRET, assert_no_secret};
use serde_json::json;
use shardwise::topology::{MAX_PROBLEMS, TopologyFile};
use shardwise::{InvalidTopology, Topology};

const ADDRESS_TOKENS: &str = ": :: / // @ [ ] % %40 %zz ? # . + redis:// rediss:// REDISS://";

fn with_primary(address: &str) -> Result<Topology, InvalidTopology> {
    Topology::parse(&json!({ "shards": [{ "name": "a", "primary": address }] }).to_string())
}

fn primary(topology: &Topology) -> (String, u16, bool) {
    let address = topology.shards()[0].endpoints().primary.unwrap();
    (address.host().to_owned(), address.port(), address.is_tls())
}

#[test]
fn an_address_reads_back_as_it_is_shown() {
    let seeds = ["127.0.0.1:7001", "LocalHost", "[::1]:7001", "redis://u:p%40@localhost:7001/3", "rediss://[0::1]/"];
    Target { cases: 5_000, seeds: &seeds, tokens: ADDRESS_TOKENS }.text(|text, _| {
        let Ok(topology) = with_primary(text) else { return false };
        let shown = topology.shards()[0].endpoints().primary.unwrap().to_string();
        assert!(!shown.contains('@') || shown.starts_with("unix://"));
        assert_eq!(primary(&with_primary(&shown).unwrap()), primary(&topology));
        assert_eq!(primary(&topology.file().without_credentials().try_into().unwrap()), primary(&topology));
        true
    });
}

#[test]
fn a_password_in_an_address_is_never_shown() {
    Target { cases: 5_000, seeds: &["plain", "p@:/#%+ x", "%F0%9F%98%80"], tokens: ADDRESS_TOKENS }.text(
        |text, rng| {
            let start =
                ["redis://:", "rediss://user:", "redis://:", "http://:", "redis:/:", ":", "//:"][rng.usize(..7)];
            let server = ["localhost", "[::1]:7001/2", "127.0.0.1:0"][rng.usize(..3)];
            let result = with_primary(&format!("{start}{SECRET}{text}{SECRET}@{server}"));
            assert_no_secret(&result);
            result.inspect(|topology| assert_no_secret(topology.file().without_credentials().to_json())).is_ok()
        },
    );
}

#[test]
fn a_topology_round_trips_or_has_problems_that_show_no_password() {
    let logins = [format!(r#""password":"{SECRET}""#), format!(r#""primary":"redis://:{SECRET}@127.0.0.1:7001""#)];
    let [password, primary] = &logins;
    let seeds = [
        format!(r#"{{"version":1,"defaults":{{"database":3,{password}}},"shards":[{{"name":"a",{primary}}}]}}"#),
        r#"{"keys":["u:<id>:*","hash-tag"],"pinned":["s:*"],"disposable":true,"shards":[
          {"name":"a","primary":"[::1]:7001","replicas":["localhost:7002"],"weight":1.5,"timeout_ms":0},
          {"name":"b","sentinels":["127.0.0.1"],"master_name":"m","tls":false,"password_env":"P"}]}"#
            .to_owned(),
        format!(
            r#"{{"placement":{{"kind":"slots","base":2}},"shards":[{{"name":"a",{primary},"slots":"0-16383"}}],
          "previous":{{"shards":[{{"name":"a"}},{{"name":"b","primary":"localhost:7003"}}]}}}}"#
        ),
    ];
    let tokens = r#"{ } [ ] , : " "" null true 1e999 0.5 \u0000 \ud800 "name":"a", "slots":"1", "weight":0.1,"#;
    Target { cases: 3_000, seeds: &seeds, tokens }.text(|text, rng| {
        let result = Topology::parse(text);
        // Once a mutation has moved it elsewhere, the text is no longer a password.
        if !text.replace(password, "").replace(primary, "").to_lowercase().contains(SECRET) {
            assert_no_secret(&result);
        }
        match &result {
            Ok(topology) => {
                let again = Topology::parse(&topology.file().to_json()).unwrap();
                assert_eq!((again.file(), again.all_shards()), (topology.file(), topology.all_shards()));
                let hash = rng.u32(..) >> 1;
                assert_eq!(topology.route_hash(hash).shard, topology.settled().route_hash(hash).shard);
            }
            Err(InvalidTopology { problems }) => {
                assert!((1..=MAX_PROBLEMS).contains(&problems.len()));
                for problem in problems {
                    assert!(problem.path.starts_with('$') && !problem.cause.is_empty() && !problem.fix.is_empty());
                    assert!(problem.start.is_none_or(|start| start.line <= text.split(['\r', '\n']).count()));
                    assert!(!problem.to_string().contains(char::is_control), "{problem:?}");
                }
                assert!(TopologyFile::parse(text).and_then(Topology::try_from).is_err());
            }
        }
        result.is_ok()
    });
}
