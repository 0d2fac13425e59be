//! `exec --batch`, beside the same commands piped to twemproxy with nothing to parse or print.

use crate::compare::Row;
use crate::support::{Cli, file_of, servers};
use crate::twemproxy::Twemproxy;
use shardwise::native::redis::Cmd;
use std::fs::File;
use std::io::{Read, Write};
use std::process::Stdio;
use std::time::Instant;

const WINDOW: usize = 1000;

pub fn run() {
    let shards = servers::<2>();
    let (cli, proxy) = (Cli::new(&file_of(&shards)), Twemproxy::start(&shards, 512));
    cli.run("exec 1 PING").succeeds();
    for count in [100_000, 1_000_000] {
        let (mut lines, mut packed, value) = (String::new(), vec![Vec::new(); count / WINDOW], "v".repeat(64));
        for (line, user) in (0..count).map(|line| (line, line % 50_000)) {
            lines += &format!("user{user} SET k:user{user}:cart {value}\n");
            Cmd::set(format!("k:user{user}:cart"), &value).write_packed_command(&mut packed[line / WINDOW]);
        }
        std::fs::write(cli.path("lines"), lines).unwrap();
        let ours = || {
            let started = Instant::now();
            let mut command = cli.command("exec --batch");
            assert!(
                command.stdin(File::open(cli.path("lines")).unwrap()).stdout(Stdio::null()).status().unwrap().success()
            );
            count as f64 / started.elapsed().as_secs_f64()
        };
        let theirs = || {
            let started = Instant::now();
            pipe(proxy.port, &packed);
            count as f64 / started.elapsed().as_secs_f64()
        };
        let row = Row {
            feature: "exec --batch",
            interface: "CLI",
            input: &format!("{count} SETs of 64 B"),
            unit: "commands/s",
        };
        row.against("ready-made commands piped to twemproxy", 2.0, ours, theirs);
    }
}

/// Sends a window of commands at a time: with no bound, twemproxy's buffers grow until it crawls.
fn pipe(port: u16, windows: &[Vec<u8>]) {
    let mut stream = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_nodelay(true).unwrap();
    let mut replies = vec![0; WINDOW * "+OK\r\n".len()];
    for window in windows {
        stream.write_all(window).unwrap();
        stream.read_exact(&mut replies).unwrap();
        assert!(replies.ends_with(b"+OK\r\n"));
    }
}
