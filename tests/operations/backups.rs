//! Lost data, and backups from before and after a migration.

use crate::site::*;
use crate::support::*;
use serde_json::json;
use shardwise::native::redis::Cmd;

#[test]
fn a_primary_that_restarts_empty_serves_and_is_reported_until_it_is_restored_or_accepted() {
    let [mut a, b] = servers();
    let file = file_of([&a, &b]);
    let (cli, callers) = (Cli::new(&file), Callers::start(&file));
    fill(&file, "kept");
    let backup = back_up(&a);
    for is_restored in [true, false] {
        restart_empty(&mut a);
        callers.await_service();
        assert_eq!(count(&file, "kept"), filled(&b).len());
        cli.run("doctor").fails().says("shard a was found empty");
        cli.run("repair --yes").succeeds();
        cli.run("doctor").fails().says("shardwise adopt");
        if is_restored {
            restore(&mut a, &backup);
            assert_eq!(count(&file, "kept"), IDS);
        } else {
            cli.run("adopt --yes").succeeds().says("To be accepted");
        }
        cli.run("doctor").succeeds();
    }
    callers.stop();
}

#[test]
fn a_backup_of_the_wrong_shard_is_refused() {
    let [mut a, b] = servers();
    let file = file_of([&a, &b]);
    let (cli, id) = (Cli::new(&file), id_on(&file, "a"));
    fill(&file, "kept");
    restore(&mut a, &back_up(&b));
    for command in ["doctor", "repair --yes", "adopt --yes", &format!("exec {id} GET {}", key(&id))] {
        cli.run(command).fails().says("holds the data of shard b");
    }
}

#[test]
fn keys_deleted_since_a_backup_from_before_growth_do_not_return() {
    let [mut a, b, c, d] = servers();
    let first = file_of([&a, &b]);
    let (cli, callers) = (Cli::new(&first), Callers::start(&first));
    fill(&first, "old");
    let backup = back_up(&a);
    add_shard(&cli, "c", &c);
    let (stays, grown) = (filled(&a), cli.load("topology.json"));
    on_every_id(&first, Cmd::del);
    for accepts_first in [false, true] {
        restore(&mut a, &backup);
        callers.await_service();
        cli.run("doctor").fails().says("shardwise repair");
        edit(&cli, |file| file["shards"].as_array_mut().unwrap().push(json!({ "name": "d", "primary": d.address() })));
        cli.run("migrate --yes").fails().says("shardwise repair");
        cli.save("topology.json", &grown);
        if accepts_first {
            cli.run("adopt --yes").succeeds();
        }
        cli.run("repair --yes").fails().says("shard c lacks some of the keys").says("--save");
        cli.run("repair --save stale").fails().says("is a stale copy").says("nothing was changed");
        let done = cli.run("repair --yes --save stale --json").succeeds().json();
        assert!(done["stale"].as_u64() > Some(20) && done["send"] == 0, "{done}");
        assert_eq!((filled(&a), filled(&c), count(&first, "old")), (stays.clone(), vec![], stays.len()));
        cli.run("doctor").succeeds();
        cli.run("repair").succeeds().says("none");
    }
    add_shard(&cli, "d", &d);
    callers.stop();
}

#[test]
fn a_lost_new_shard_is_revived_from_its_sources_backups_only_when_asked() {
    let [mut a, mut b, mut c] = servers();
    let first = file_of([&a, &b]);
    let (cli, callers) = (Cli::new(&first), Callers::start(&first));
    fill(&first, "old");
    let backups = [back_up(&a), back_up(&b)];
    add_shard(&cli, "c", &c);
    let id = id_on(&cli.load("topology.json"), "c");
    restore(&mut a, &backups[0]);
    restore(&mut b, &backups[1]);
    restart_empty(&mut c);
    callers.await_service();
    cli.run(&format!("exec {id} SET {} new", key(&id))).succeeds();

    cli.run("repair --yes").fails().says("shardwise repair --revive c");
    cli.run("repair --yes --revive x").fails().says("no shard");
    cli.run("repair --yes --revive b").fails().says("--revive c");
    cli.run("repair --yes --revive c").fails().says("conflicts with the key on c");
    assert_eq!((count(&first, "old"), count(&first, "new")), (IDS - 1, 1));
    cli.run("repair --yes --delete --save removed").succeeds();
    cli.run("doctor").fails().says("shard c was found empty");
    cli.run("adopt --yes").succeeds();
    cli.run("doctor").succeeds();
    assert_eq!([&a, &b, &c].map(|server| filled(server).len()).iter().sum::<usize>(), IDS);
    callers.stop();
}

#[test]
fn after_a_shrink_an_older_backup_refuses_the_ids_that_it_lacks_until_the_loss_is_accepted() {
    let [mut a, b] = servers();
    let first = file_of([&a, &b]);
    let cli = Cli::new(&first);
    fill(&first, "old");
    let (backup, had) = (back_up(&a), filled(&a).len());
    let c = server();
    add_shard(&cli, "c", &c);
    edit(&cli, |file| _ = file["shards"].as_array_mut().unwrap().remove(1));
    cli.run("migrate --yes").succeeds();
    restore(&mut a, &backup);
    let refused = || on_every_id(&first, Cmd::get).into_iter().filter_map(Result::err).collect::<Vec<_>>();
    assert!(refused().len() > 20 && refused().iter().all(|error| error.code() == "PLACEMENT"));
    cli.run("migrate --yes").fails().says("lacks the ids");
    cli.run("repair --yes").succeeds();
    assert!(filled(&a).len() < had && refused().len() > 20);
    cli.run("doctor").fails().says("shardwise adopt");
    cli.run(&format!("repair --yes --revive a --from {}", b.address())).succeeds();
    cli.run("adopt --yes").succeeds();
    assert_eq!(count(&first, "old"), IDS);
    cli.run("doctor").succeeds();
}

#[test]
fn when_every_server_goes_back_to_before_growth_the_migration_is_made_again() {
    let [mut a, mut b, mut c] = servers();
    let first = file_of([&a, &b]);
    let cli = Cli::new(&first);
    fill(&first, "old");
    let backups = [back_up(&a), back_up(&b)];
    add_shard(&cli, "c", &c);
    restore(&mut a, &backups[0]);
    restore(&mut b, &backups[1]);
    restart_empty(&mut c);
    cli.run("exec 1 GET k:1:v").fails().says("gone back");
    cli.run("doctor").fails().says("gone back");
    cli.run("repair --yes").fails().says("shardwise migrate");
    cli.run("migrate --yes").succeeds();
    assert!(count(&first, "old") == IDS && !filled(&c).is_empty());
    cli.run("doctor").succeeds();
}

#[test]
fn backups_loaded_on_other_servers_become_a_deployment_of_their_own_and_leave_the_original_alone() {
    for shards in [2, 1] {
        let (originals, mut copies) = (servers::<2>(), servers::<2>());
        let (original, copy) = (file_of(&originals[..shards]), file_of(&copies[..shards]));
        let (cli, callers) = (Cli::new(&copy), Callers::start(&original));
        fill(&original, "original");
        originals.iter().zip(&mut copies).for_each(|(from, to)| restore(to, &back_up(from)));
        cli.run("exec 1 SET k:1:v copy").fails().says("shardwise adopt");
        if shards == 1 {
            cli.run("adopt --yes").fails().says("delete the key shardwise:placement");
            copies[0].exec("DEL shardwise:placement");
        }
        cli.run("adopt --yes").succeeds();
        cli.run("doctor").succeeds();
        assert_eq!(count(&copy, "original"), IDS);
        fill(&copy, "copy");
        assert_eq!(count(&original, "original"), IDS);
        Cli::new(&original).run("doctor").succeeds();
        callers.noticed_nothing(&original);
    }
}

#[test]
fn a_dead_shard_is_restored_on_a_new_server() {
    let [mut a, b, mut new] = servers();
    let first = file_of([&a, &b]);
    let (cli, callers) = (Cli::new(&first), Callers::start(&first));
    fill(&first, "kept");
    restore(&mut new, &back_up(&a));
    a.kill();
    edit(&cli, |file| file["shards"][0]["primary"] = new.address().into());
    cli.run("adopt --yes").succeeds();
    cli.run("doctor").succeeds();
    assert_eq!(count(&first, "kept"), IDS);
    callers.stop();
}

#[test]
fn the_newest_placement_that_a_client_knows_outlives_every_record() {
    for flushes in [false, true] {
        let mut shards = servers::<3>();
        let (first, next) = (file_of(&shards[..2]), file_of(&shards));
        let cli = Cli::new(&first);
        fill(&first, "old");
        cli.save("next.json", &next);
        cli.run("plan --to next.json --rebalance --out moving.json").succeeds();
        let (moving, callers) = (cli.load("moving.json"), Callers::start(&cli.load("moving.json")));
        cli.run("-t moving.json migrate --yes --out topology.json").succeeds();
        // A client reads the records twice a second.
        std::thread::sleep(std::time::Duration::from_secs(1));
        for server in &mut shards {
            if flushes { server.exec("FLUSHALL") } else { restart_empty(server) }
        }
        callers.await_service();
        eventually("every record is back", || shards.iter().all(|server| !server.record().is_null()));
        fill(&moving, "new");
        assert!(count(&cli.load("topology.json"), "new") == IDS && !filled(&shards[2]).is_empty());
        callers.stop();
    }
}

#[test]
fn a_backup_that_is_restored_in_a_later_migration_is_repaired_and_the_migration_goes_on() {
    let [mut a, b, c, d] = servers();
    let first = file_of([&a, &b]);
    let (cli, callers) = (Cli::new(&first), Callers::start(&first));
    fill(&first, "old");
    let backup = back_up(&a);
    add_shard(&cli, "c", &c);
    let stays = filled(&a).len();
    on_every_id(&first, Cmd::del);
    abandon_growth(&cli, &a, &d);
    restore(&mut a, &backup);
    cli.run("migrate --yes").fails().says("shardwise repair");
    cli.run("repair --yes --save stale").succeeds();
    cli.run("migrate --yes").succeeds();
    callers.stop();
    assert_eq!((count(&first, "old"), [&a, &b, &c, &d].map(|it| filled(it).len()).iter().sum()), (stays, stays));
    cli.run("doctor").succeeds();
}

#[test]
fn a_lost_shard_is_revived_from_spare_servers_while_the_others_keep_their_newer_data() {
    let [a, b, mut c, mut spare_a, mut spare_b] = servers();
    let first = file_of([&a, &b]);
    let (cli, callers) = (Cli::new(&first), Callers::start(&first));
    fill(&first, "old");
    restore(&mut spare_a, &back_up(&a));
    restore(&mut spare_b, &back_up(&b));
    add_shard(&cli, "c", &c);
    fill(&first, "new");
    let (lost, spared) = (filled(&c).len(), spare_a.keys());
    let revive = format!("repair --yes --revive c --from {} --from {}", spare_a.address(), spare_b.address());
    cli.run(&revive).fails().says("has lost no data");
    restart_empty(&mut c);
    callers.await_service();
    let id = id_on(&cli.load("topology.json"), "c");
    cli.run(&format!("exec {id} SET {} new", key(&id))).succeeds();

    let [empty, foreign] = servers();
    fill(&file_of([&foreign]), "foreign");
    for (wrong, cause) in [(&empty, "no placement record"), (&foreign, "another deployment"), (&a, "deployment itself")]
    {
        cli.run(&format!("repair --yes --revive c --from {}", wrong.address())).fails().says(cause);
    }
    for _ in 0..2 {
        cli.run(&revive).succeeds();
        assert_eq!((count(&first, "old"), count(&first, "new")), (lost - 1, IDS - lost + 1));
    }
    assert_eq!(spare_a.keys(), spared);
    cli.run("adopt --yes").succeeds();
    cli.run("doctor").succeeds();
    callers.stop();
}

#[test]
fn pinned_keys_are_revived_on_the_shard_that_has_inherited_them_and_on_no_other() {
    let [a, b, mut c, mut spare_a, mut spare_b] = servers();
    let mut first = file_of([&a, &b, &c]);
    first["pinned"] = serde_json::json!(["board:*"]);
    let cli = Cli::new(&first);
    for shard in ["a", "b"] {
        cli.run(&format!("exec {} SET board:{shard} 1", id_on(&first, shard))).succeeds();
    }
    restore(&mut spare_a, &back_up(&a));
    restore(&mut spare_b, &back_up(&b));
    edit(&cli, |file| _ = file["shards"].as_array_mut().unwrap().remove(1));
    cli.run("migrate --yes --pinned-to c").succeeds();
    for old_b in [&spare_b, &b] {
        restart_empty(&mut c);
        cli.run(&format!("repair --yes --revive c --from {} --from {}", spare_a.address(), old_b.address())).succeeds();
        assert_eq!((a.keys(), c.keys()), (vec!["board:a".to_owned()], vec!["board:b".to_owned()]));
    }
}

#[test]
fn pinned_keys_that_a_backup_lacks_are_refused_and_then_revived_from_the_newest_copy() {
    let [a, b, c, mut d, mut spare_b] = servers();
    let mut first = file_of([&a, &b]);
    first["pinned"] = serde_json::json!(["board:*"]);
    let (cli, ids) = (Cli::new(&first), Vec::from_iter(ids_on(&first, "b").take(40)));
    let on_boards = |command: &dyn Fn(String) -> Cmd| {
        batch(&first, ids.iter().map(|id| (id.clone(), command(format!("board:{id}")))))
    };
    let write = |value: &str| assert!(on_boards(&|key| Cmd::set(key, value)).iter().all(Result::is_ok));
    write("old");
    restore(&mut spare_b, &back_up(&b));
    add_shard(&cli, "c", &c);
    add_shard(&cli, "d", &d);
    let backup = back_up(&d);
    for heir in ["c", "d"] {
        write(heir);
        edit(&cli, |file| _ = file["shards"].as_array_mut().unwrap().remove(1));
        cli.run(&format!("migrate --yes --pinned-to {heir}")).succeeds();
    }
    restore(&mut d, &backup);
    let is_refused =
        |reply: &Result<_, shardwise::native::Error>| reply.as_ref().is_err_and(|it| it.code() == "PLACEMENT");
    assert!(on_boards(&Cmd::get).iter().all(is_refused));
    cli.run("doctor").fails().says("--revive d");
    cli.run("repair --yes --revive d --from topology.json").fails().says("is a file");
    let donors = [&spare_b, &b, &c].map(|donor| format!("--from {}", donor.address())).join(" ");
    cli.run(&format!("repair --yes --revive d {donors}")).succeeds().says("shardwise adopt");
    cli.run("adopt --yes").succeeds();
    let newest = shardwise::native::redis::Value::BulkString("d".into());
    assert!(on_boards(&Cmd::get).into_iter().all(|reply| reply.unwrap() == newest));
}

#[test]
fn a_lost_shard_is_revived_at_a_new_address() {
    let [a, mut b, mut spare, new] = servers();
    let first = file_of([&a, &b]);
    let cli = Cli::new(&first);
    fill(&first, "old");
    restore(&mut spare, &back_up(&b));
    b.kill();
    edit(&cli, |file| file["shards"][1]["primary"] = new.address().into());
    cli.run("adopt --yes").succeeds().says("To be accepted: the primary of shard b is down");
    cli.run(&format!("repair --yes --force --revive b --from {}", spare.address())).succeeds();
    assert_eq!(count(&first, "old"), IDS);
}

#[test]
fn a_client_that_knows_more_overrules_an_old_file_that_was_first_to_mark_the_empty_servers() {
    let mut shards = servers::<3>();
    let first = file_of(&shards[..2]);
    let cli = Cli::new(&first);
    fill(&first, "old");
    add_shard(&cli, "c", &shards[2]);
    let (proxy, id) = (crate::support::proxy::Proxy::start(&cli, ""), id_on(&cli.load("topology.json"), "c"));
    (0..20).for_each(|id| proxy.exec(&format!("GET {}", key(id))));
    proxy.signal("STOP");
    shards.iter_mut().for_each(restart_empty);
    let callers = Callers::start(&first);
    proxy.signal("CONT");
    eventually("the proxy serves", || proxy.try_run::<()>(&["SET", &key(&id), "new"]).is_ok());
    eventually("the old file leads to the new shard", || count(&first, "new") == 1);
    callers.stop();
    cli.run("doctor").fails().says("was found empty");
}

#[test]
fn callers_recover_when_every_server_is_flushed_in_a_migration() {
    let shards = servers::<3>();
    let first = file_of(&shards[..2]);
    let (cli, callers) = (Cli::new(&first), Callers::start(&first));
    fill(&first, "old");
    abandon_growth(&cli, &shards[0], &shards[2]);
    shards.iter().for_each(|server| server.exec("FLUSHALL"));
    eventually("the records are back", || shards[..2].iter().all(|server| !server.record().is_null()));
    fill(&first, "new");
    cli.run("migrate --yes").succeeds();
    callers.stop();
    assert_eq!(count(&first, "new"), IDS);
}
