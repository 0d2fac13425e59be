//! Wrong files, and what the commands say about them.

use crate::site::*;
use crate::support::*;

#[test]
fn a_database_that_leads_to_another_deployments_shard_is_refused() {
    let shards = servers::<2>();
    let (ours, mut theirs) = (file_of(&shards), file_of(&shards));
    theirs["defaults"]["database"] = 1.into();
    fill(&ours, "ours");
    Cli::new(&theirs).run("adopt --yes").succeeds();
    fill(&theirs, "theirs");
    let cli = Cli::new(&ours);
    edit(&cli, |file| file["shards"][1]["database"] = 1.into());
    for command in ["doctor", "adopt --yes", "migrate --yes", "repair --yes", "export", "keys 1 --delete --yes"] {
        cli.run(command).fails().says("mixes two deployments");
    }
    let replies = on_every_id(&cli.load("topology.json"), shardwise::native::redis::Cmd::get);
    assert!(replies.iter().all(|reply| reply.as_ref().is_err_and(|error| error.code() == "PLACEMENT")));
    assert_eq!((count(&ours, "ours"), count(&theirs, "theirs")), (IDS, IDS));
}

#[test]
fn a_lost_file_is_exported_from_any_one_server() {
    let [a, b, c] = servers();
    let first = file_of([&a, &b]);
    let cli = Cli::new(&first);
    fill(&first, "kept");
    add_shard(&cli, "c", &c);
    let exported = Cli::new(&file_of([&c])).run("export").succeeds().json();
    assert_eq!(exported, cli.load("topology.json"));
    Cli::new(&exported).run("doctor").succeeds();
    Cli::new(&first).run("doctor").fails().says("out of date").says("shardwise export");
}

#[test]
fn every_command_fails_in_json_when_asked_to() {
    let mut dead = server();
    let cli = Cli::new(&file_of([&dead]));
    dead.kill();
    let live = ["adopt", "migrate", "repair", "keys 1", "top", "export", "analyze --live"];
    for command in live.iter().chain(&["check", "route 1", "plan --to x", "exec 1 PING", "doctor", "proxy"]) {
        let error = cli.run(&format!("--json -t absent.json {command}")).fails().json();
        assert!(error["kind"] == "CONFIG" && error["error"].as_str().unwrap().contains("absent.json"), "{error}");
    }
    for command in live {
        assert_eq!(cli.run(&format!("--json {command}")).fails().json()["kind"], "UNAVAILABLE", "{command}");
    }
    let usage = cli.run("--json repair --delete");
    assert!(usage.code == Some(2) && usage.json()["kind"] == "USAGE", "{usage:?}");
}

#[test]
fn the_manual_names_every_command_and_every_option_of_the_operators_commands() {
    let (cli, page) = (Cli::new(&().into()), include_str!("../../docs/cli.md"));
    let help = cli.run("--help").stdout;
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for command in lines.filter_map(|line| line.split_whitespace().next()).filter(|command| *command != "help") {
        assert!(page.contains(&format!("`{command}")), "{command}");
    }
    for command in ["repair", "keys", "top", "adopt", "doctor", "exec"] {
        let help = cli.run(&format!("{command} -h")).stdout;
        let options =
            help.lines().filter_map(|line| line.split_whitespace().take(2).find(|word| word.starts_with("--")));
        let options = options.filter(|option| *option != "--help");
        options.for_each(|option| assert!(page.contains(option), "{command} {option}"));
    }
}
