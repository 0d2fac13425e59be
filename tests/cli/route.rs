use crate::Folder;
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

#[test]
fn an_id_gives_its_route_object() {
    let route = json!({
        "id": "user1", "hash": 357031098, "index": 0, "shard": "a",
        "primary": "127.0.0.1:7001", "replicas": ["127.0.0.1:7002"], "database": 0,
    });
    let folder = Folder::new();
    assert_eq!(folder.json("route user1"), route);
    assert_eq!(folder.json("route -5")["id"], "-5");
    assert!(folder.run("route user1 中", 0).0.contains("20013"));
    folder.run("route", 2);
}

#[test]
fn a_file_gives_the_same_routes_however_it_was_saved() {
    let utf16: Vec<u8> = "\u{feff}user1\r\n中\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let folder =
        Folder::new().with("a", "\u{feff}user1\r\n\r\n \t\r\n中").with("b", utf16).with("c", "n;id\n1;user1\n2;中\n");
    for args in ["a", "b", "c --column id"] {
        assert_eq!(
            folder.run(&format!("route --ids {args}"), 0).0,
            "user1\ta\t127.0.0.1:7001\n中\tb\t127.0.0.1:7003\n"
        );
    }
}

#[test]
fn control_characters_stay_text_and_a_bad_line_is_named() {
    let (stdout, stderr) = Folder::new().with("ids", b"a\tb\x1b[2J\n\xff\n").run("route --ids ids", 1);
    assert!(stdout.starts_with("a\\tb\\u{1b}[2J\t"), "{stdout}");
    assert!(stderr.contains("ids: line 2: the id is not UTF-8"), "{stderr}");
}

#[test]
fn stdin_is_answered_line_by_line_until_the_reader_leaves() {
    let folder = Folder::new();
    let mut command = folder.command("route --ids -");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stdin, mut answers) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    for id in ["1", "user1"] {
        stdin.write_all(format!("{id}\n").as_bytes()).unwrap();
        assert!(answers.next().unwrap().unwrap().starts_with(id));
    }
    drop(answers);
    while stdin.write_all(b"more\n").is_ok() {}
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn a_key_gives_its_rule_id_and_shard() {
    let folder = Folder::new();
    for args in ["cart:42", "aced0005740007636172743a3432 --hex"] {
        let route = folder.json(&format!("route --key {args}"));
        assert_eq!([&route["rule"], &route["id"], &route["shard"]], ["cart:<id>", "42", "a"]);
    }
    assert_eq!(folder.json("route --key stats:today")["pinned"], "stats:*");
    folder.assert_fails("route --key other", "matches no rule");
    folder.assert_fails("route --key abc --hex", "pairs of hex digits");
}
