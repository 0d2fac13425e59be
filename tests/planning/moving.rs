use serde_json::{Value, json};
use shardwise::Topology;
use shardwise::plan::{Plan, PlanError, Strategy};
use shardwise::topology::TopologyFile;

fn shard(name: &str, port: u16) -> Value {
    json!({"name": name, "primary": format!("127.0.0.1:{port}")})
}

fn two() -> Value {
    json!({"shards": [shard("a", 7001), shard("b", 7002)]})
}

fn topology(file: &Value) -> Topology {
    Topology::parse(&file.to_string()).unwrap()
}

fn plan(old: &Value, new: &Value, strategy: Strategy) -> Result<Plan, PlanError> {
    Plan::new(&topology(old), TopologyFile::parse(&new.to_string()).unwrap(), strategy)
}

fn written(plan: &Plan) -> Value {
    serde_json::to_value(plan.topology().file()).unwrap()
}

#[test]
fn a_bare_shard_list_keeps_the_old_settings() {
    let mut old = json!({
        "$schema": "topology.schema.json", "version": 1, "defaults": {"database": 3},
        "keys": ["cart:<id>"], "pinned": ["stats:*"], "disposable": true,
        "shards": [shard("a", 7001), shard("b", 7002)],
    });
    let new = json!({"keys": ["hash-tag"], "shards": [shard("b", 7002), shard("c", 7003)]});
    let moving = written(&plan(&old, &new, Strategy::AsWritten).unwrap());
    (old["keys"], old["shards"]) = (new["keys"].clone(), new["shards"].clone());
    old["previous"] = json!({"placement": {"kind": "modulo"}, "shards": [shard("a", 7001), {"name": "b"}]});
    assert_eq!(moving, old);
}

#[test]
fn a_shard_that_stays_keeps_its_own_settings() {
    let mut old = two();
    old["defaults"] = json!({"timeout_ms": 7});
    old["shards"][0] =
        json!({"name": "a", "primary": "127.0.0.1:7001", "tls": true, "password_env": "A", "timeout_ms": 5});
    let new = json!({"defaults": {"timeout_ms": 9}, "shards": [shard("a", 7001), shard("c", 7003)]});
    let moving = written(&plan(&old, &new, Strategy::AsWritten).unwrap());
    assert_eq!(
        moving["shards"][0],
        json!({"name": "a", "primary": "127.0.0.1:7001", "tls": true, "password_env": "A"})
    );
}

#[test]
fn a_bare_address_keeps_the_scheme_and_login_of_the_url_that_it_was() {
    let mut old = two();
    old["shards"][0]["primary"] = json!("rediss://app:secret@127.0.0.1:7001/2");
    let moving = written(&plan(&old, &json!({"shards": [shard("a", 7001)]}), Strategy::AsWritten).unwrap());
    assert_eq!(moving["shards"][0], old["shards"][0]);
}

#[test]
fn the_new_file_can_stop_the_data_being_disposable() {
    let disposable = |flag: bool| json!({"disposable": flag, "shards": two()["shards"]});
    assert!(!plan(&disposable(true), &disposable(false), Strategy::AsWritten).unwrap().topology().is_disposable());
}

#[test]
fn rebalancing_ignores_the_new_files_slots_and_placement() {
    let first = plan(&two(), &json!({"shards": [shard("a", 7001), shard("c", 7003)]}), Strategy::Rebalance).unwrap();
    let old = serde_json::to_value(first.topology().settled().file()).unwrap();
    let mut new = old.clone();
    new["placement"]["base"] = json!(7);
    new["shards"].as_array_mut().unwrap().push(shard("d", 7004));
    let moving = written(&plan(&old, &new, Strategy::Rebalance).unwrap());
    assert_eq!(moving["placement"], json!({"kind": "slots", "base": 2}));
    assert_eq!(moving["previous"]["shards"][1], json!({"name": "c", "slots": "8192-16383"}));
}

#[test]
fn every_shard_keeps_its_settings_whatever_happens_to_the_defaults() {
    let defaults = [
        json!({}),
        json!({"database": 3, "timeout_ms": 0, "username": "old", "password": "secret", "sentinel_username": "x"}),
        json!({"pool_size": 4, "tls": true, "ca_file": "ca.pem", "password_env": "NEW", "sentinel_password_env": "S"}),
        json!({"database": 5, "timeout_ms": 9, "username": "new", "password_env": "OTHER"}),
    ];
    let retiring = json!([
        shard("a", 7001),
        {"name": "b", "primary": "rediss://127.0.0.1:7002/7", "password_env": "OWN"},
        {"name": "c", "sentinels": ["127.0.0.1:26379"], "master_name": "c"},
    ]);
    let listed = json!([shard("d", 7004), {"name": "e", "sentinels": ["127.0.0.1:26379"], "master_name": "e"}]);
    for (old, new) in defaults.iter().flat_map(|old| defaults.iter().map(move |new| (old, new))) {
        let mut merged = old.as_object().unwrap().clone();
        if ["username", "password", "password_env"].iter().any(|name| new.get(name).is_some()) {
            merged.retain(|name, _| !name.starts_with("password"));
        }
        merged.extend(new.as_object().unwrap().clone());
        let (old, new) = (json!({"defaults": old, "shards": retiring}), json!({"defaults": new, "shards": listed}));
        let moving = topology(&written(&plan(&old, &new, Strategy::Rebalance).unwrap()));
        for meant in
            topology(&old).shards().iter().chain(topology(&json!({"defaults": merged, "shards": listed})).shards())
        {
            let planned = moving.shard(meant.name()).unwrap();
            assert_eq!((planned.servers(), planned.settings()), (meant.servers(), meant.settings()), "{old} {new}");
        }
    }
}

#[test]
fn a_change_that_would_hide_data_is_refused() {
    let refusal = |new: Value| plan(&two(), &new, Strategy::Rebalance).unwrap_err();
    assert_eq!(
        refusal(json!({"defaults": {"database": 1}, "shards": two()["shards"]})),
        PlanError::DatabaseChanged { shard: "a".into(), from: 0, to: 1 }
    );
    assert_eq!(
        refusal(json!({"shards": [shard("a", 7002), shard("b", 7001)]})),
        PlanError::ServerTaken { shard: "a".into(), other: "b".into() }
    );
    assert_eq!(
        refusal(json!({"shards": [shard("a", 7001), shard("B", 7002)]})),
        PlanError::Renamed { from: "b".into(), to: "B".into() }
    );
    let moving = written(&plan(&two(), &json!({"shards": [shard("a", 7001)]}), Strategy::Rebalance).unwrap());
    assert_eq!(plan(&moving, &two(), Strategy::Rebalance).unwrap_err(), PlanError::AlreadyMoving);
}

#[test]
fn a_new_name_on_another_database_of_the_same_server_is_a_move() {
    let new = json!({"shards": [shard("a", 7001), {"name": "c", "primary": "127.0.0.1:7002", "database": 1}]});
    let plan = plan(&two(), &new, Strategy::AsWritten).unwrap();
    assert_eq!(plan.movement().moved_fraction, 0.5);
    assert!(plan.warnings().iter().any(|warning| warning.contains("no \"keys\" rules")));
}

#[test]
fn when_nothing_moves_the_topology_is_final_unless_a_shard_comes_or_goes() {
    let relocated = json!({"shards": [shard("a", 7001), shard("b", 7009)]});
    let same = plan(&two(), &relocated, Strategy::AsWritten).unwrap();
    assert_eq!(written(&same), relocated);
    assert_eq!(same.warnings(), ["shard \"b\" has a new primary, which must already hold the shard's data"]);

    let mut with_idle = written(&plan(&two(), &two(), Strategy::Rebalance).unwrap());
    assert!(with_idle.get("previous").is_none());
    with_idle["shards"].as_array_mut().unwrap().push(json!({"name": "c", "primary": "127.0.0.1:7003", "slots": ""}));
    let grown = plan(&two(), &with_idle, Strategy::AsWritten).unwrap();
    assert_eq!(grown.movement().moved_fraction, 0.0);
    assert!(grown.topology().previous().is_some());
}
