use crate::*;
use std::process::Command;

/// The exit code, stdout and stderr of `shardwise`, run among the fixtures.
fn run(arguments: &str) -> (Option<i32>, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shardwise"));
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/spring/fixtures")).args(arguments.split(' '));
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn prints_the_topology_on_stdout_and_the_notes_on_stderr() {
    let (code, topology, notes) = run("import spring shop.xml shop.properties");
    assert_eq!((code, topology), (Some(0), expected().to_json()));
    assert!(notes.starts_with("note: set REDIS_PASSWORD") && !notes.contains("SECRET"), "{notes}");

    let (_, line, _) = run("import spring shop.xml shop.properties --json --bean router --profile live");
    assert_eq!((line.lines().count(), TopologyFile::parse(&line).unwrap()), (1, expected()));
}

#[test]
fn prints_no_topology_after_a_fault() {
    for (arguments, words) in [("shop.xml", "no properties file defines"), ("shop.xml absent", "cannot read absent")] {
        let (code, topology, message) = run(&format!("import spring {arguments}"));
        assert_eq!((code, &*topology), (Some(1), ""));
        assert!(message.contains(words), "{message}");
    }
    assert_eq!(run("import spring").0, Some(2));
}

#[test]
fn the_guide_shows_what_the_command_prints() {
    let guide = include_str!("../../docs/spring-import.md");
    let command = "import spring shop.xml shop.properties";
    assert!(guide.contains(&format!("$ shardwise {command} > topology.json\n{}```", run(command).2)));
}
