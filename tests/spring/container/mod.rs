//! Holds the import against the real Spring container, on seeded configurations.

mod service;

use service::Service;
use shardwise::spring::{Imported, Options, Source, import};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

/// Why the import may refuse a service that Spring starts, although it was given every file.
const CAUTIONS: [&str; 4] = ["is already used by", "depends on the profiles", "byte order mark", "as the shard's name"];

/// The servers, as Container.java prints them.
fn describe(Imported { file, .. }: Imported) -> String {
    let defaults = file.defaults.unwrap();
    let servers = file.shards.iter().map(|shard| {
        let (own, address) = (&shard.settings, serde_json::to_value(&shard.primary).unwrap());
        format!(
            "{}={}/{} timeout {} password {}",
            shard.name,
            address.as_str().unwrap(),
            own.database.or(defaults.database).unwrap(),
            own.timeout_ms.or(defaults.timeout_ms).unwrap_or(2000),
            own.password_env.is_some() || defaults.password_env.is_some()
        )
    });
    servers.collect::<Vec<_>>().join(", ")
}

#[test]
fn the_import_gives_what_spring_gives_or_refuses() {
    let cases = std::env::var("SPRING_CASES").map_or(300, |count| count.parse().unwrap());
    let jars = std::env::var("SPRING_JARS").expect("run this under `scripts/with-tools java spring --`");
    let mut java = Command::new("java")
        .args([
            "-XX:TieredStopAtLevel=1",
            "--add-opens",
            "java.base/java.lang=ALL-UNNAMED",
            "-cp",
            &format!("{jars}/*"),
        ])
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/spring/container/Container.java"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("java is on the PATH");
    let mut replies = BufReader::new(java.stdout.take().unwrap()).lines();
    let (mut agreed, mut both_failed) = (0, 0);
    for seed in 0..cases {
        let (service, folder) = (Service::generate(seed), tempfile::tempdir().unwrap());
        for (name, text) in &service.files {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        writeln!(java.stdin.as_ref().unwrap(), "{}\t{}", folder.path().display(), service.profiles.join(",")).unwrap();
        let theirs = replies.next().expect("Spring replies").unwrap();

        let given = service.files.iter().filter(|(name, _)| Some(name) != service.forgotten.as_ref());
        let sources: Vec<_> = given.map(|(name, text)| Source { name, bytes: text.as_bytes() }).collect();
        let options = Options { profiles: service.profiles.clone(), router: None };
        match import(sources[0], &sources[1..], &options).map(describe).map_err(|error| error.to_string()) {
            Ok(ours) => {
                assert_eq!(ours, theirs, "seed {seed}: {service}");
                agreed += 1;
            }
            // A placeholder that is left in a host name fails at the first connection.
            Err(_) if theirs.starts_with("failed") || theirs.contains("${") => both_failed += 1,
            Err(refusal) => {
                let has_cause = service.forgotten.is_some() || CAUTIONS.iter().any(|cause| refusal.contains(cause));
                assert!(has_cause, "seed {seed}: {refusal}, but Spring gives {theirs}: {service}");
            }
        }
    }
    assert!(java.wait().unwrap().success());
    println!("of {cases} services, {agreed} gave Spring's topology, and {both_failed} were refused by both");
    assert!(3 * agreed > cases && both_failed > 0);
}
