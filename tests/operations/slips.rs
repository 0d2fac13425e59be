//! Edits that would lose or hide keys, and are refused.

use crate::site::*;
use crate::support::*;
use serde_json::json;
use shardwise::native::migration::{Migration, Options};
use shardwise::native::redis::Cmd;

#[test]
fn a_switch_to_a_server_that_would_evict_or_never_save_is_refused() {
    let old = server_with(&["save 3600 1"]);
    let small = server_with(&["save 3600 1", "maxmemory 4mb", "maxmemory-policy allkeys-lru"]);
    let (b, forgetful) = (server(), server_with(&["save \"\""]));
    let first = file_of([&old, &b]);
    let cli = Cli::new(&first);
    fill(&first, &"v".repeat(20_000_000 / IDS));
    for (new, cause) in [(&small, "raise its maxmemory"), (&forgetful, "never saves")] {
        edit(&cli, |file| file["shards"][0]["primary"] = new.address().into());
        cli.run("migrate --yes").fails().says(cause);
        assert_eq!((new.info("role"), new.keys().len()), ("master".to_owned(), 0));
    }
}

#[test]
fn a_switch_leaves_alone_another_deployments_server_that_is_listed_as_a_replica() {
    let [old, theirs] = servers();
    let (new, first) = (replica_of(&old), file_of([&old]));
    fill(&first, "ours");
    fill(&file_of([&theirs]), "theirs");
    let cli = Cli::new(&first);
    edit(&cli, |file| {
        file["shards"][0]["primary"] = new.address().into();
        file["shards"][0]["replicas"] = json!([old.address(), theirs.address()]);
    });
    cli.run("migrate --yes");
    assert_eq!((theirs.info("role"), count(&file_of([&theirs]), "theirs")), ("master".to_owned(), IDS));
    assert_eq!(count(&first, "ours"), IDS);
}

#[test]
fn a_wrong_rule_is_refused_when_it_comes_with_a_switch() {
    let [old, b] = servers();
    let (new, first) = (replica_of(&old), file_of([&old, &b]));
    fill(&first, "kept");
    let cli = Cli::new(&first);
    edit(&cli, |file| {
        file["shards"][0]["primary"] = new.address().into();
        file["keys"] = json!(["k:*:<id>"]);
    });
    cli.run("migrate --yes").fails().says("correct the rule");
    assert_eq!(cli.run("export").succeeds().json()["keys"], first["keys"]);
}

#[test]
fn a_rule_is_refused_if_it_would_hide_keys_that_were_written_after_its_check() {
    let servers = servers::<2>();
    let mut first = file_of(&servers);
    first["keys"] = json!(["k:<id>:*", "job:<id>"]);
    fill(&first, "kept");
    let mut edited = first.clone();
    edited["keys"][1] = "job:<id>:*".into();
    let migration = Migration::new(topology(&edited), Options::default()).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let check = runtime.block_on(migration.check(&|_| ())).unwrap();
    assert_eq!(check.problems, [""; 0]);
    batch(&first, (0..100).map(|id| (format!("{id}:y"), Cmd::set(format!("job:{id}:y"), 1))));
    assert_fails(runtime.block_on(migration.run(&check, &|_| ())), "REFUSED", "job:");
    assert_eq!(Cli::new(&first).run("export").succeeds().json()["keys"], first["keys"]);
}

#[test]
fn adopt_refuses_new_rules_that_would_hide_keys_written_while_it_asks() {
    let shards = servers::<2>();
    let mut file = file_of(&shards);
    file["keys"] = json!(["k:<id>:*", "job:<id>"]);
    fill(&file, "kept");
    let mut edited = file.clone();
    edited["keys"] = json!(["k:<id>:*", "job:<id>:*", "job:<id>"]);
    block_on(async {
        let adoption = shardwise::native::admin::Adoption::prepare(topology(&edited), &|_, _| ()).await.unwrap();
        assert_eq!(adoption.objection(), None);
        let jobs = (0..20).map(|id| (format!("{id}:y"), shardwise::native::redis::Cmd::set(format!("job:{id}:y"), 1)));
        assert!(client(&file).write_batch(jobs).await.iter().all(Result::is_ok));
        assert!(adoption.commit().await.unwrap_err().to_string().contains("out of view"));
    });
}

#[test]
fn another_programs_keys_on_a_joining_server_are_never_deleted() {
    let [a, b, c] = servers();
    let first = file_of([&a, &b]);
    fill(&first, "kept");
    let cli = Cli::new(&first);
    abandon_growth(&cli, &a, &c);
    cli.run("migrate --cancel --yes").succeeds().says("Cancelled");
    cli.run("migrate --cancel --yes").succeeds().says("No migration is under way");
    c.exec("SET invoice:1 theirs");
    cli.run("migrate --yes").fails().says("invoice:").says("another program's");
    assert_eq!(c.keys(), ["invoice:1"]);

    let [cache, used] = servers();
    let mut file = file_of([&cache]);
    file["disposable"] = true.into();
    fill(&file, "cached");
    used.exec("SET invoice:1 theirs");
    let cli = Cli::new(&file);
    edit(&cli, |file| file["shards"].as_array_mut().unwrap().push(json!({ "name": "b", "primary": used.address() })));
    cli.run("migrate --yes").fails().says("not this cache's");
    assert_eq!(used.keys(), ["invoice:1"]);
}

#[test]
fn lasting_data_does_not_become_a_cache_in_the_edit_that_changes_its_shards() {
    let servers = servers::<3>();
    let (first, mut grown) = (file_of(&servers[..2]), file_of(&servers));
    fill(&first, "kept");
    grown["disposable"] = true.into();
    for command in ["migrate --yes", "adopt --yes"] {
        Cli::new(&grown).run(command).fails().says("not \"disposable\"");
    }
    assert_eq!(count(&first, "kept"), IDS);
}

#[test]
fn a_switch_is_refused_where_the_server_holds_another_database() {
    let [old, b] = servers();
    let (new, first) = (replica_of(&old), file_of([&old, &b]));
    fill(&first, "kept");
    format!("{}/2", old.url()).exec("SET theirs 1");
    let cli = Cli::new(&first);
    edit(&cli, |file| file["shards"][0]["primary"] = new.address().into());
    cli.run("migrate --yes").fails().says("also holds database 2");
    assert_eq!(old.info("role"), "master");
}

#[test]
fn a_copy_for_staging_on_a_former_primarys_address_never_reaches_the_original() {
    let [mut former, b, mut spare] = servers();
    let (a, first) = (replica_of(&former), file_of([&former, &b]));
    fill(&first, "original");
    let cli = Cli::new(&first);
    edit(&cli, |file| file["shards"][0]["primary"] = a.address().into());
    cli.run("migrate --yes").succeeds();
    restore(&mut former, &back_up(&a));
    restore(&mut spare, &back_up(&b));
    former.exec("REPLICAOF NO ONE");
    let staging = Cli::new(&file_of([&former, &spare]));
    staging.run("exec 1 SET k:1:v staging").fails().says("hold a copy of a deployment");
    staging.run("adopt --yes").succeeds();
    fill(&staging.load("topology.json"), "staging");
    assert_eq!(count(&cli.load("topology.json"), "original"), IDS);
}

#[test]
fn a_run_that_stopped_before_it_wrote_the_file_is_finished_by_another() {
    let [a, b, c, d] = servers();
    let first = file_of([&a, &b]);
    let cli = Cli::new(&first);
    fill(&first, "kept");
    add_shard(&cli, "c", &c);
    for change in ["add", "reweight", "delete"] {
        edit(&cli, |file| match (change, file["shards"].as_array_mut().unwrap()) {
            ("add", shards) => shards.push(json!({ "name": "d", "primary": d.address() })),
            ("reweight", shards) => shards[0]["weight"] = 2.into(),
            (_, shards) => _ = shards.remove(1),
        });
        cli.run("migrate --yes --out result.json").succeeds();
        cli.run("migrate --yes").succeeds().says("match the file");
        assert_eq!(cli.load("topology.json"), cli.load("result.json"));
    }
    assert_eq!(count(&first, "kept"), IDS);
}
