//! Connections as they are really set up: client certificates, password files, Unix sockets and hosted addresses.

use crate::support::tls::Authority;
use crate::support::*;
use serde_json::json;
use shardwise::native::Error;
use shardwise::native::local::LocalServer;
use shardwise::native::redis::RetryMethod;

#[tokio::test]
async fn a_tls_port_with_the_defaults_of_redis_needs_a_client_certificate() {
    let authority = Authority::new();
    let (a, port) = authority.server(&["tls-auth-clients yes", &format!("tls-ca-cert-file {}", authority.file("ca"))]);
    let mut file = file_at([format!("valkeys://localhost:{port}?ssl_cert_reqs=required")]);
    file["defaults"]["ca_file"] = json!(authority.file("ca"));
    assert_fails(send::<()>(client(&file).write("1"), "PING").await, "CONFIG", "\"cert_file\"");

    let with_certificate = |authority: &Authority| {
        let mut file = file.clone();
        (file["defaults"]["cert_file"], file["defaults"]["key_file"]) =
            (json!(authority.file("cert")), json!(authority.file("key")));
        client(&file)
    };
    assert_fails(send::<()>(with_certificate(&Authority::new()).write("1"), "PING").await, "CONFIG", "\"cert_file\"");
    send::<()>(with_certificate(&authority).write("1"), "SET x 1").await.unwrap();
    assert_eq!(a.keys(), ["x"]);
}

#[tokio::test]
async fn a_password_file_is_read_again_for_every_connection_and_stays_out_of_the_record() {
    let (a, secret) = (server_with(&["requirepass first"]), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&secret, "\u{FEFF}first\r\n").unwrap();
    let mut file = file_of([&a]);
    file["defaults"]["password_file"] = json!(secret.path());
    let client = client(&file);
    send::<()>(client.write("1"), "SET x 1").await.unwrap();

    std::fs::write(&secret, "second\n").unwrap();
    format!("redis://:first@{}", a.address()).exec("CONFIG SET requirepass second");
    let direct = format!("redis://:second@{}", a.address());
    direct.exec("CLIENT KILL TYPE normal");
    until("it logs in with the new password", async || send::<u32>(client.write("1"), "GET x").await.is_ok()).await;
    assert!(!direct.record().to_string().contains(secret.path().to_str().unwrap()));
    drop(secret);
    assert_fails(shardwise::native::Client::new(topology(&file)), "CONFIG", "password_file");
}

#[tokio::test]
async fn a_unix_socket_serves_and_a_file_that_lacks_it_learns_of_it() {
    let [a, b] = [server(), server_with(&["unixsocket redis.sock"])];
    let file = file_at([a.address(), format!("unix://{}?db=2", b.folder().join("redis.sock").display())]);
    let id = id_on(&file, "b");
    send::<()>(client(&file).write(&id), "SET x 1").await.unwrap();
    assert_eq!(format!("{}/2", b.url()).keys(), ["x"]);
    assert_eq!(send::<u32>(client(&file_of([&a])).write(&id), "GET x").await.unwrap(), 1);
}

#[test]
fn the_addresses_that_hosted_services_print_connect_and_never_show_their_password() {
    let a = server_with(&["requirepass p@ss"]);
    let server = a.address();
    for address in [
        format!("{server},password=p@ss,ssl=False,abortConnect=False"),
        format!("redis://{server}/?password=p%40ss&db=0&socket_timeout=5"),
        format!("valkey://default:p%40ss@{server}?protocol=3"),
    ] {
        let cli = Cli::new(&file_at([address]));
        let outcomes = ["exec 1 PING", "export", "doctor", "route 1 --json"].map(|line| cli.run(line).succeeds());
        assert!(!format!("{outcomes:?}").contains("p@ss") && !format!("{outcomes:?}").contains("p%40"), "{outcomes:?}");
    }
}

#[test]
fn a_parameter_that_would_weaken_security_is_refused_by_name() {
    let cases = [
        ("rediss://:hunter2@127.0.0.1?ssl_cert_reqs=none", "\"ssl_cert_reqs\" would weaken"),
        ("rediss://127.0.0.1/0?ssl_check_hostname=false", "\"ssl_check_hostname\" would weaken"),
        ("rediss://127.0.0.1/#insecure", "\"insecure\" would weaken"),
        ("rediss://127.0.0.1?ssl=false", "would weaken"),
        ("rediss://127.0.0.1?sslmode=allow", "does not know the parameter \"sslmode\""),
        ("127.0.0.1:6380,password=hun,ter2", "not a list of parameters"),
    ];
    for (address, words) in cases {
        let error = shardwise::Topology::parse(&file_at([address.to_owned()]).to_string()).unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains("ter2"), "{error}");
    }
}

#[tokio::test]
async fn a_server_at_maxclients_is_unavailable_and_safe_to_try_again() {
    let a = server_with(&["requirepass secret", "maxclients 1"]);
    let mut file = file_of([&a]);
    file["defaults"]["password"] = json!("secret");
    let mut last = None;
    eventually("the one place is taken", || {
        last = format!("redis://:secret@{}", a.address()).connect().ok();
        last.is_some()
    });
    let error: Error = send::<()>(client(&file).write("1"), "PING").await.unwrap_err();
    assert!(matches!(error.retry_method(), RetryMethod::WaitAndRetry));
    assert_fails(Err::<(), _>(error), "UNAVAILABLE", "maxclients");
}

#[tokio::test]
async fn sentinels_that_need_a_password_name_their_own_setting() {
    let a = server();
    let config = [&format!("sentinel monitor main 127.0.0.1 {} 1", a.port()), "requirepass secret"];
    let sentinel = LocalServer::start_program("redis-server", &config, &["--sentinel"]).unwrap();
    let file = json!({ "shards": [{ "name": "a", "sentinels": [sentinel.address()], "master_name": "main", "timeout_ms": TIMEOUT_MS }] });
    assert_fails(send::<()>(client(&file).write("1"), "PING").await, "UNAVAILABLE", "sentinel_password_env");
}

#[tokio::test]
async fn serving_works_where_client_command_and_memory_are_disabled() {
    let config = ["rename-command CLIENT \"\"", "rename-command COMMAND \"\"", "rename-command MEMORY \"\""];
    let [a, b, c] = [(); 3].map(|()| server_with(&config));
    let cli = Cli::new(&file_of([&a, &b]));
    cli.run("exec 1 SET k:1:v 5").succeeds();
    cli.save("new.json", &file_of([&a, &b, &c]));
    cli.run("plan --to new.json --rebalance --out moving.json").succeeds();
    assert_eq!(cli.run("-t moving.json exec --read 1 GET k:1:v").succeeds().stdout, "5\n");
    cli.run("doctor").succeeds().says("does not allow CLIENT").says("--stopped").says("does not allow MEMORY");
    cli.run("-t new.json migrate --yes").fails().says("does not allow CLIENT").says("--stopped");
}
