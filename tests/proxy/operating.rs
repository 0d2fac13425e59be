//! Who gets in, stopping and taking over, health and metrics.

use crate::caller::{Caller, pack};
use crate::site::Site;
use crate::support::proxy::Proxy;
use crate::support::tls::Authority;
use crate::support::*;
use shardwise::native::local::free_port;
use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[test]
fn it_will_not_listen_beyond_loopback_without_a_secret() {
    // With no server to give it a topology, it could not get as far as listening even if the check were gone.
    let mut dead = server();
    let cli = Cli::new(&file_of([&dead]));
    dead.kill();
    for (options, secret) in [
        ("--listen 0.0.0.0:0", "PASSWORD"),
        ("--read-listen [::]:0", "PASSWORD"),
        ("--pairs 0.0.0.0:1", "PASSWORD"),
        ("--http 0.0.0.0:0", "TOKEN"),
    ] {
        let secret = format!("SHARDWISE_PROXY_{secret}");
        let mut process = Proxy::command(&cli, options).env(&secret, "").spawn().unwrap();
        let started = std::time::Instant::now();
        eventually("it ends", || process.try_wait().unwrap().is_some() || started.elapsed().as_secs() > 30);
        _ = process.kill();
        Outcome::from(process.wait_with_output().unwrap()).fails().says(&secret);
    }
}

#[test]
fn with_a_password_nothing_runs_before_auth() {
    let mut site = Site::new("");
    site.cli.env.push(("SHARDWISE_PROXY_PASSWORD", "open-sesame".into()));
    site.caller().gets("AUTH the-one-for-redis", "OK");
    site.proxy = Proxy::start(&site.cli, "--log trace");
    let mut caller = site.caller();
    for line in
        ["SET k:1:x 1", "MGET k:1:x k:2:x", "PING", "INFO", "HELLO 3", "MULTI", "SUBSCRIBE c", "KEYS *", "NONSENSE"]
    {
        caller.is_refused(line, "NOAUTH");
    }
    caller.is_refused("AUTH open", "WRONGPASS").is_refused("HELLO 3 AUTH default open", "WRONGPASS");
    caller.gets("AUTH open-sesame", "OK").gets("DBSIZE", "0").gets("RESET", "RESET").is_refused("DBSIZE", "NOAUTH");
    assert!(caller.ask("HELLO 3 AUTH default open-sesame SETNAME lettuce").contains("proto 3"));
    caller.gets("CLIENT SETINFO lib-name Lettuce", "OK").gets("INCR k:1:x", "1");
    assert!(!site.proxy.log().contains("sesame"));
}

#[test]
fn with_a_certificate_it_speaks_only_tls() {
    let authority = Authority::new();
    let site = Site::new(&format!("--tls-cert {} --tls-key {}", authority.file("cert"), authority.file("key")));
    let (address, value) = (site.proxy.address(), "v".repeat(100_000));
    assert!(!site.caller().send("PING").last_words().contains("PONG"));
    let run = |words: &[&str]| {
        let mut cli = std::process::Command::new("redis-cli");
        cli.args(["--tls", "--cacert", &authority.file("ca"), "-h", "localhost", "-p", &address["127.0.0.1:".len()..]]);
        Outcome::from(cli.args(words).output().unwrap()).succeeds().stdout
    };
    assert_eq!(run(&["SET", "k:1:x", &value]), "OK\n");
    assert!(run(&["GET", "k:1:x"]).trim_end() == value);
    let swapped = format!("--tls-cert {} --tls-key {}", authority.file("key"), authority.file("cert"));
    Proxy::spawn(Proxy::command(&site.cli, &swapped)).err().unwrap().fails().says(&authority.file("key"));
}

#[test]
fn sigterm_finishes_what_is_in_flight_and_a_hang_up_changes_nothing() {
    let mut site = Site::new("");
    let [mut idle, mut blocked, mut queuing, mut waiting]: [Caller; 4] = std::array::from_fn(|_| site.caller());
    site.proxy.signal("HUP");
    let key = site.key_on("a", "n");
    idle.gets("BLPOP k:1:l 0.3", "nil");
    site.caller().gets("PING", "PONG");
    blocked.send(&format!("BLPOP {} 0", site.key_on("b", "l")));
    site.wait_until_blocked(1);
    queuing.gets("MULTI", "OK").gets(&format!("INCR {key}"), "QUEUED");
    site.shards[0].exec("CLIENT PAUSE 60000 WRITE");
    waiting.write(&pack(["INCR", &key]).repeat(100));
    eventually("the writes wait on the server", || site.shards[0].info("blocked_clients") != "0");

    site.proxy.signal("TERM");
    assert_eq!([idle.last_words(), blocked.last_words()], ["", ""]);
    site.shards[0].exec("CLIENT UNPAUSE");
    assert!((1..=100).all(|count| waiting.next() == count.to_string()));
    queuing.gets("EXEC", "[101]");
    assert_eq!(site.proxy.wait(), Some(0));
}

#[test]
fn a_new_proxy_takes_over_the_port_with_no_connection_refused() {
    let address = format!("127.0.0.1:{}", free_port().unwrap());
    let options = format!("--listen {address}");
    let (mut site, is_over) = (Site::new(&options), AtomicBool::new(false));
    let count = || {
        let mut answered = 0;
        while !is_over.load(Relaxed) {
            let reply = Caller::try_to(&address).and_then(|mut caller| {
                caller.try_write(&pack(["INCR", "k:1:n"]))?;
                caller.try_reply()
            });
            match reply {
                // Each command that has run has been answered.
                Ok(reply) => {
                    answered += 1;
                    assert_eq!(reply.text, answered.to_string());
                }
                Err(error) => assert_ne!(error.kind(), ErrorKind::ConnectionRefused),
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        answered
    };
    let answered = std::thread::scope(|scope| {
        let counting = scope.spawn(count);
        let replace = || {
            for _ in 0..3 {
                let mut old = std::mem::replace(&mut site.proxy, Proxy::start(&site.cli, &options));
                old.signal("TERM");
                assert_eq!(old.wait(), Some(0));
            }
        };
        let replaced = scope.spawn(replace).join();
        is_over.store(true, Relaxed);
        replaced.and(counting.join()).unwrap()
    });
    site.caller().gets("GET k:1:n", &answered.to_string());

    let stranger = server();
    let cli = Cli::new(&file_of([&stranger]));
    Proxy::spawn(Proxy::command(&cli, &options)).err().unwrap().fails().says("another deployment");
}

#[test]
fn health_and_metrics_follow_the_shards() {
    let mut site = Site::new("--http 127.0.0.1:0");
    let (http, key) = (site.proxy.http_address(), site.key_on("b", "x"));
    let shows = |path: &str, parts: &[&str]| {
        let request = format!("GET {path} HTTP/1.1\r\nhost: {http}\r\nconnection: close\r\n\r\n");
        eventually(&format!("{path} shows {parts:?}"), || {
            let page = Caller::to(&http).write(request.as_bytes()).last_words();
            parts.iter().all(|part| page.contains(part))
        });
    };
    site.caller().gets(&format!("SET {key} x"), "OK").is_refused(&format!("INCR {key}"), "not an integer");
    shows("/healthz", &["200 OK", "\"shards_up\":2"]);
    shows(
        "/metrics",
        &[
            "shardwise_commands_total{shard=\"b\",role=\"write\"} 2\n",
            "shardwise_errors_total{shard=\"b\",role=\"write\",kind=\"REDIS\"} 1\n",
            "shardwise_request_seconds_bucket{shard=\"b\"",
            "shardwise_proxy_callers ",
            "shardwise_epoch ",
        ],
    );
    site.shards[0].kill();
    shows("/healthz", &["200 OK", "\"shards_up\":1"]);
    shows("/metrics", &["shardwise_shard_up{shard=\"a\"} 0", "shardwise_shard_up{shard=\"b\"} 1"]);
    site.shards[1].kill();
    shows("/healthz", &["503 Service Unavailable"]);
}
