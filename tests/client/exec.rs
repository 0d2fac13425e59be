//! `shardwise exec` and `shardwise demo`

use crate::support::*;
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::process::Command;

#[test]
fn redis_cli_finds_written_data_on_exactly_the_predicted_primary_and_its_replica() {
    let primaries = servers::<2>();
    let replicas = primaries.each_ref().map(replica_of);
    let mut file = file_of(&primaries);
    file["defaults"]["database"] = json!(3);
    (0..2).for_each(|shard| file["shards"][shard]["replicas"] = json!([replicas[shard].address()]));
    let cli = Cli::new(&file);
    for id in ["user1", "user2", "007", "中", "😀", "-5"] {
        assert_eq!(cli.run(&format!("exec {id} SET cart:{id} -{id}")).succeeds().stdout, "OK\n");
        (0..2).for_each(|shard| replicas[shard].wait_until_following(&primaries[shard]));
        let route = cli.run(&format!("route --json -- {id}")).succeeds().json();
        for server in primaries.iter().chain(&replicas) {
            let found = Command::new("redis-cli")
                .args(["-u", &server.url(), "-n", "3", "EXISTS", &format!("cart:{id}")])
                .output()
                .unwrap();
            let is_predicted = route["primary"] == server.address() || route["replicas"][0] == server.address();
            assert_eq!(found.stdout, if is_predicted { b"1\n" } else { b"0\n" }, "{id} on {}", server.address());
        }
        assert_eq!(
            cli.run(&format!("exec --read --json {id} GET cart:{id}")).succeeds().json(),
            json!({ "ok": format!("-{id}") })
        );
    }
    cli.run("exec --read user1 SET x 1").fails().says("read handle");
    assert_eq!(
        cli.run("exec --json user1 INCR cart:user1").fails().json()["error"],
        "ERR value is not an integer or out of range"
    );
    assert_eq!(cli.run("exec user1").code, Some(2));
    assert_eq!(cli.run("exec user1 SADD s x --json").says("before the id").code, Some(2));
    assert_eq!(cli.run("exec -- user1 ECHO --json").succeeds().stdout, "--json\n");
    assert_eq!(cli.run("exec --shard b GET cart:user2").succeeds().stdout, "-user2\n");
}

#[test]
fn a_batch_is_binary_safe_and_answers_every_line_in_order() {
    let shards = servers::<2>();
    let cli = Cli::new(&file_of(&shards));
    let input = b"\xEF\xBB\xBFuser1 SET k \"\\x00\\xff\\n\"\r\n\r\n'user 2' RPUSH l a \"b c\"\nuser1 GET k\nuser1 \"GET\nuser1 INCR k\n'user 2' LRANGE l 0 -1\nuser1\nuser1 GET none";
    let text = cli.run_with_input("exec --batch", input).fails().stdout;
    let expected = [
        "OK",
        "2",
        r#""\x00\xff\n""#,
        "(error) line 5: a quote is not closed",
        "(error) ERR value is not an integer or out of range",
        r#"(list) ["a", "b c"]"#,
        "(error) line 8: write an id and then a command",
        "(nil)",
    ];
    assert_eq!(text.lines().collect::<Vec<_>>(), expected);
    let replies =
        cli.run_with_input("exec --batch --json", b"user1 GET none\n\xEF\xBB\xBFuser1 GET k\n").succeeds().json_lines();
    assert_eq!(replies, [json!({ "ok": null }), json!({ "ok": { "hex": "00ff0a" } })]);
    assert_eq!(cli.command("exec --raw user1 GET k").output().unwrap().stdout, b"\x00\xff\n");

    let many: String = (0..30_000).map(|n| format!("{} INCR n{}\n", n % 10, n % 10)).collect();
    let counts = cli.run_with_input("exec --batch", many.as_bytes()).succeeds().stdout;
    assert!(counts.lines().eq((0..30_000).map(|n| (n / 10 + 1).to_string())));
}

#[test]
fn a_batch_answers_each_line_as_it_arrives() {
    let a = server();
    let cli = Cli::new(&file_of([&a]));
    let mut child = cli.command("exec --batch").spawn().unwrap();
    let mut replies = BufReader::new(child.stdout.take().unwrap()).lines();
    for count in 1..=3 {
        child.stdin.as_ref().unwrap().write_all(b"1 INCR n\n\n").unwrap();
        assert_eq!(replies.next().unwrap().unwrap(), count.to_string());
    }
    assert!(child.wait().unwrap().success());
}

#[test]
fn the_demo_grows_under_load_and_leaves_no_server_behind() {
    let mut cli = Cli::new(&json!({}));
    let results = cli.run("demo --grow --json").succeeds().json_lines();
    assert_eq!(results[0]["value"], "hello, user1");
    assert!(results.last().unwrap()["moved"].as_u64().unwrap() > 5000);
    assert!(std::net::TcpStream::connect(results[0]["route"]["primary"].as_str().unwrap()).is_err());
    cli.env.push(("PATH", String::new()));
    cli.run("demo").fails().says("apt install redis-server");
}
