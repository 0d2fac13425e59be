use serde_json::{Value, json};
use shardwise::placement::MAX_SHARDS;
use shardwise::topology::{MAX_FILE_BYTES, Password, Position, Problem, Servers};
use shardwise::{RouteWriter, Topology};

fn problems(text: impl ToString) -> Vec<Problem> {
    Topology::parse(&text.to_string()).unwrap_err().problems
}

fn parse(file: Value) -> Topology {
    Topology::parse(&file.to_string()).unwrap()
}

fn numbered(count: usize) -> Value {
    let shard = |index| json!({ "name": format!("s{index}"), "primary": format!("127.0.0.1:{}", 7000 + index) });
    json!({ "shards": (0..count).map(shard).collect::<Value>() })
}

fn route_object(topology: &Topology, id: &str) -> Value {
    let mut out = Vec::new();
    RouteWriter::new(topology).write(&mut out, id, &topology.route(id));
    serde_json::from_slice(&out).unwrap()
}

#[test]
fn a_route_object_has_the_shards_endpoints() {
    let topology = parse(json!({
        "defaults": { "database": 3 },
        "shards": [
            { "name": "a", "primary": "[0:0::1]:7001", "replicas": ["REDISS://LocalHost"] },
            { "name": "b", "sentinels": ["localhost"], "master_name": "m", "database": 1 },
        ],
    }));
    assert_eq!(
        route_object(&topology, "user1"),
        json!({ "id": "user1", "hash": 357031098, "index": 0, "shard": "a", "primary": "[::1]:7001",
                "replicas": ["rediss://localhost:6379"], "database": 3 })
    );
    assert_eq!(
        route_object(&topology, "中"),
        json!({ "id": "中", "hash": 20013, "index": 1, "shard": "b", "primary": null, "replicas": [], "database": 1,
                "sentinels": ["localhost:26379"], "master_name": "m" })
    );
}

#[test]
fn a_moving_id_has_both_ends_and_no_single_endpoint() {
    let mut file = numbered(1);
    file["previous"] = json!({ "shards": [{ "name": "s0" }, { "name": "old", "primary": "127.0.0.1:6000" }] });
    let topology = parse(file);
    assert_eq!(route_object(&topology, "0")["primary"], "127.0.0.1:7000");
    let moving = route_object(&topology, "1");
    assert_eq!(
        (&moving["moving"], &moving["from"]["shard"], &moving["to"]["shard"]),
        (&json!(true), &json!("old"), &json!("s0"))
    );
    assert!(moving.get("primary").is_none() && moving.get("shard").is_none());
    assert_eq!(topology.sources_and_targets(), [(1, 0)]);
    assert_eq!(topology.settled().fingerprint(), parse(numbered(1)).fingerprint());
}

#[test]
fn each_fault_is_reported_once_with_its_path() {
    let one = |shard: &str| format!(r#"{{"shards": [{{"name": "a", {shard}}}]}}"#);
    let two = |second: &str| format!(r#"{{"shards": [{{"name": "a", "primary": "localhost:1"}}, {second}]}}"#);
    let top = |field: &str| format!(r#"{{{field}, "shards": [{{"name": "a", "primary": "localhost"}}]}}"#);
    let slots = |a: &str, b: &str| {
        json!({ "placement": { "kind": "slots" }, "shards": [
            { "name": "a", "primary": "localhost:1", "slots": a }, { "name": "b", "primary": "localhost:2", "slots": b }] })
        .to_string()
    };
    let cases = [
        ("{}".to_owned(), "$.shards", "0 shards"),
        ("[]".to_owned(), "$", "a list is not allowed"),
        (r#"{"shard": []}"#.to_owned(), "$.shard", "did you mean \"shards\""),
        (two(r#"{"name": "a", "primary": "localhost:2"}"#), "$.shards[1].name", "already used by $.shards[0]"),
        (two(r#"{"name": "b", "primary": "LOCALHOST:1"}"#), "$.shards[1].primary", "already used"),
        (
            two(r#"{"name": "b", "primary": "localhost:2", "database": 1, "replicas": ["localhost:1"]}"#),
            "$.shards[1].replicas[0]",
            "both a primary and a replica",
        ),
        (two(r#"{"primary": "localhost:2"}"#), "$.shards[1].name", "no name"),
        (two("7"), "$.shards[1]", "an object"),
        (one(r#""primary": "localhost:1", "primary": "localhost:2""#), "$.shards[0].primary", "more than once"),
        (one(r#""primary": "localhost:65536""#), "$.shards[0].primary", "port"),
        (one(r#""primary": "localhost:0""#), "$.shards[0].primary", "port"),
        (one(r#""primary": "::1:7001""#), "$.shards[0].primary", "brackets"),
        (one(r#""primary": "127.0.0.256""#), "$.shards[0].primary", "host"),
        (one(r#""primary": "http://localhost""#), "$.shards[0].primary", "scheme"),
        (one(r#""primary": "redis://localhost", "tls": true"#), "$.shards[0].primary", "not encrypted"),
        (one(r#""primary": "redis://localhost/2", "database": 3"#), "$.shards[0].primary", "database 2"),
        (one(r#""primary": "redis://secret@localhost""#), "$.shards[0].primary", "a user or a password"),
        (one(r#""primary": 7001"#), "$.shards[0].primary", "text in double quotes"),
        (one(r#""primray": "localhost""#), "$.shards[0].primray", "did you mean \"primary\""),
        (one(r#""primary": "localhost", "slaves": []"#), "$.shards[0].slaves", "did you mean \"replicas\""),
        (one(r#""primary": "localhost", "weight": 0"#), "$.shards[0].weight", "above 0"),
        (one(r#""primary": "localhost", "slots": "0-16383""#), "$.shards[0].slots", "modulo placement has no slots"),
        (one(r#""sentinels": ["localhost"]"#), "$.shards[0].master_name", "no master name"),
        (top(r#""version": 2"#), "$.version", "version 2 is unknown"),
        (top(r#""placement": {"kind": "ring"}"#), "$.placement.kind", "\"modulo\" or \"slots\""),
        (top(r#""keys": ["cart:*"]"#), "$.keys[0]", "no <id>"),
        (top(r#""defaults": {"database": "3"}"#), "$.defaults.database", "without quotes"),
        (top(r#""previous": {"shards": [{"name": "z"}]}"#), "$.previous.shards[0].primary", "no primary"),
        (slots("0-99", "200-16383"), "$.shards", "no shard owns slots 100-199"),
        (slots("0-299", "200-16383"), "$.shards[1].slots", "slots 200-299 belong to shard \"a\""),
        (slots("0-99", "100-4000000000"), "$.shards[1].slots", "past the last one, 16383"),
        (slots("0-99", "100..16383"), "$.shards[1].slots", "range 1"),
    ];
    for (text, path, words) in cases {
        let found = problems(&text);
        assert_eq!(found.len(), 1, "{text}: {found:#?}");
        assert_eq!(found[0].path, path, "{text}");
        assert!(found[0].to_string().contains(words), "{text}: {}", found[0]);
    }
}

#[test]
fn all_problems_come_at_once_with_their_places() {
    let found =
        problems("{\"version\": 9,\r\n \"shards\": [{\"name\": \"中\", \"primary\": \"x:y\", \"replics\": []}]}");
    let places: Vec<_> = found.iter().map(|problem| (problem.path.as_str(), problem.start.unwrap())).collect();
    let at = |line, column| Position { line, column };
    assert_eq!(
        places,
        [("$.version", at(1, 13)), ("$.shards[0].primary", at(2, 38)), ("$.shards[0].replics", at(2, 56))]
    );
    assert_eq!(problems("{\n \"中\": [1,]\n}")[0].start, Some(at(2, 10)));
    assert!(problems("")[0].cause.contains("not valid JSON"));
}

#[test]
fn a_bom_crlf_and_upper_case_read_as_the_clean_file() {
    let clean = "{\n\"shards\": [{\"name\": \"a\", \"primary\": \"rediss://localhost:1\"}]\n}\n";
    let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n").replace("rediss://localhost", "REDISS://LOCALHOST"));
    assert_eq!(Topology::parse(&saved).unwrap().shards(), Topology::parse(clean).unwrap().shards());
}

#[test]
fn credentials_are_read_and_never_shown() {
    let topology = parse(json!({ "defaults": { "password": "hunter2" }, "shards": [
        { "name": "a", "primary": "redis://app:hunter2%40%2F@localhost/4", "replicas": ["localhost:2"] }] }));
    let Servers::Fixed { primary, .. } = topology.shards()[0].servers() else { panic!("the servers are listed") };
    assert_eq!(primary.credentials().password, Some(Password::Text("hunter2@/".into())));
    assert_eq!(topology.shards()[0].settings().database, 4);
    let mut shown =
        format!("{topology:?} {} {}", route_object(&topology, "1"), topology.file().without_credentials().to_json());
    for primary in ["app:hunter2@localhost", "redis://app:hunter2", "redis://:hunter2@localhost:x", "hunter2://x"] {
        let file = json!({ "shards": [{ "name": "a", "primary": primary, "password_env": "hunter2!", "database": "hunter2", "redis://:hunter2@x": 1 }] });
        shown += &format!("{:?}", problems(file));
    }
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[test]
fn limits_are_exact() {
    assert_eq!(parse(numbered(MAX_SHARDS)).shards().len(), MAX_SHARDS);
    assert!(problems(numbered(MAX_SHARDS + 1))[0].fix.contains("2048"));
    assert!(problems(" ".repeat(MAX_FILE_BYTES + 1))[0].cause.contains("limit"));
    let nested = format!("{{\"shards\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(problems(nested)[0].path, "$.shards[0]");
}

#[test]
fn shard_counts_that_bkdr_spreads_badly_draw_a_warning() {
    for (count, ratio) in [(26, "1.8"), (65, "4.0"), (131, "13.1")] {
        assert!(parse(numbered(count)).warnings()[0].cause.contains(ratio), "{count}");
    }
    for count in [1, 2, 3, 4, 7, 8, 16, 17, 32] {
        assert_eq!(parse(numbered(count)).warnings(), [], "{count}");
    }
}

#[cfg(feature = "schema")]
#[test]
fn the_schema_is_current_and_names_the_fields_that_the_parser_knows() {
    let text = shardwise::topology::TopologyFile::json_schema();
    assert_eq!(text, include_str!("../../topology.schema.json"), "run `shardwise schema > topology.schema.json`");
    let schema: Value = serde_json::from_str(&text).unwrap();
    let unknown = json!({ "zzzzzzzz": 1 });
    let places = [
        (&schema, unknown.clone()),
        (&schema["$defs"]["ShardEntry"], json!({ "shards": [unknown] })),
        (&schema["$defs"]["SettingsEntry"], json!({ "defaults": unknown })),
        (&schema["$defs"]["PlacementEntry"], json!({ "placement": unknown })),
        (&schema["$defs"]["PreviousEntry"], json!({ "previous": unknown })),
    ];
    for (object, file) in places {
        let found = problems(file);
        let mut known: Vec<_> =
            found.iter().find_map(|problem| problem.fix.split_once("one of ")).unwrap().1.split(", ").collect();
        known.sort_unstable();
        assert_eq!(object["properties"].as_object().unwrap().keys().collect::<Vec<_>>(), known);
        assert_eq!(object["additionalProperties"], false);
    }
}

#[test]
fn the_manuals_example_is_valid() {
    let example = include_str!("../../docs/topology.md").split("```").nth(1).unwrap().strip_prefix("json").unwrap();
    assert_eq!(Topology::parse(example).unwrap().shards().len(), 3);
}
