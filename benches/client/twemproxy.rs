//! twemproxy in front of some servers.

use crate::support::eventually;
use shardwise::native::local::{LocalServer, free_port};
use std::process::{Child, Command, Stdio};

pub struct Twemproxy {
    pub port: u16,
    pub process: Child,
    _folder: tempfile::TempDir,
}

impl Twemproxy {
    pub fn start(servers: &[LocalServer], buffer_bytes: usize) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port().unwrap());
        let list: String = servers.iter().map(|server| format!("    - {}:1\n", server.address())).collect();
        let pool = format!(
            "pool:\n  listen: 127.0.0.1:{port}\n  hash: fnv1a_64\n  distribution: modula\n  redis: true\n  preconnect: true\n  servers:\n{list}"
        );
        let file = folder.path().join("nutcracker.yml");
        std::fs::write(&file, pool).unwrap();
        let mut command = Command::new("nutcracker");
        let buffer_bytes = buffer_bytes.to_string();
        command.arg("-c").arg(file).args([
            "-m",
            &buffer_bytes,
            "-a",
            "127.0.0.1",
            "-s",
            &free_port().unwrap().to_string(),
        ]);
        let process = command.stderr(Stdio::null()).spawn().expect("nutcracker is on the PATH");
        let proxy = Self { port, process, _folder: folder };
        eventually("twemproxy listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        proxy
    }
}

impl Drop for Twemproxy {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
