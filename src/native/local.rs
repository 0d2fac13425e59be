//! Throwaway Redis servers on loopback, for the demo and for tests.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const START_TIMEOUT: Duration = Duration::from_secs(30);
/// Another process can take a free port before the server binds it.
const PORTS_TO_TRY: usize = 5;

/// A server on a free port of 127.0.0.1. Dropping it kills it and deletes its files.
#[derive(Debug)]
pub struct LocalServer {
    program: OsString,
    arguments: Vec<String>,
    folder: tempfile::TempDir,
    port: u16,
    process: Option<Child>,
}

impl LocalServer {
    /// Starts `redis-server` from the `PATH` with these lines of configuration, in which `{port}` stands for its port.
    pub fn start(config: &[&str]) -> io::Result<Self> {
        Self::start_program("redis-server", config, &[])
    }

    /// Like [`start`](Self::start), for another build of the server or with arguments such as `--sentinel`.
    pub fn start_program(program: impl AsRef<OsStr>, config: &[&str], arguments: &[&str]) -> io::Result<Self> {
        let (program, arguments) =
            (program.as_ref().to_owned(), arguments.iter().map(|&word| word.to_owned()).collect());
        let mut server = Self { program, arguments, folder: tempfile::tempdir()?, port: 0, process: None };
        for tries_left in (0..PORTS_TO_TRY).rev() {
            server.port = free_port()?;
            let mut lines = vec!["bind 127.0.0.1", "port {port}", "logfile log"];
            if server.arguments.is_empty() {
                lines.extend(["save \"\"", "repl-diskless-sync-delay 0"]);
            }
            let text = [&lines, config].concat().join("\n").replace("{port}", &server.port.to_string());
            std::fs::write(server.folder().join("redis.conf"), text + "\n")?;
            match server.restart() {
                Err(error) if error.kind() == ErrorKind::AddrInUse && tries_left > 0 => {}
                result => return result.map(|()| server),
            }
        }
        unreachable!("the last try returns")
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its address, as a topology writes it.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Where it keeps its files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Kills it as a crash would, and keeps its files.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            _ = process.wait();
        }
    }

    /// Kills it, and starts it again on the same port with the same files.
    pub fn restart(&mut self) -> io::Result<()> {
        self.kill();
        let log = self.folder().join("log");
        std::fs::write(&log, "")?;
        let mut command = Command::new(&self.program);
        command.arg(self.folder().join("redis.conf")).args(&self.arguments).current_dir(self.folder());
        let errors = std::fs::File::options().append(true).open(&log)?;
        let process = self.process.insert(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(errors).spawn()?);
        let started = Instant::now();
        while process.try_wait()?.is_none() && started.elapsed() < START_TIMEOUT {
            // Whoever answers on the port is this server only if its log says that it has bound it.
            let text = std::fs::read_to_string(&log)?;
            if (text.contains("Server initialized") || text.contains("Sentinel ID")) && has_loaded(self.port) {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        let text = std::fs::read_to_string(log)?;
        let kind = if text.contains("already in use") { ErrorKind::AddrInUse } else { ErrorKind::Other };
        Err(io::Error::new(kind, format!("{} did not start:\n{text}", self.program.display())))
    }
}

impl Drop for LocalServer {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A port of 127.0.0.1 that nothing listens on. It is below the range that the system gives to outgoing connections, so
/// none of those takes it while its server restarts.
#[doc(hidden)]
pub fn free_port() -> io::Result<u16> {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(10_000..22_000)).take(1000);
    ports
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .ok_or_else(|| io::Error::other("no port is free"))
}

/// Any answer but LOADING will do, even the hang-up of a server that wants TLS.
fn has_loaded(port: u16) -> bool {
    let Ok(mut stream) = TcpStream::connect(("127.0.0.1", port)) else { return false };
    let mut reply = String::new();
    _ = stream.write_all(b"PING\r\n").and_then(|()| BufReader::new(stream).read_line(&mut reply));
    !reply.starts_with("-LOADING")
}
