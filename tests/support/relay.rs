//! A TCP relay on loopback that can lose, hold, change and cut what passes through it.

use shardwise::native::local::{LocalServer, free_port};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};

/// What the relay does to traffic from now on.
#[derive(Default)]
pub struct Faults {
    /// Replies are thrown away.
    pub loses_replies: bool,
    /// A request that holds these bytes gets through, and its connection is cut before the reply.
    pub cuts_after: Option<&'static str>,
    /// The first request that holds these bytes waits until this is unset, even if its sender has gone.
    pub holds: Option<String>,
    /// In requests the first text becomes the second, of the same length, to break a protocol on purpose.
    pub rewrites: Option<(&'static str, &'static str)>,
    pub is_holding: bool,
    upstream: Option<String>,
    is_partitioned: bool,
    is_closed: bool,
    streams: Vec<TcpStream>,
}

type Shared = Arc<(Mutex<Faults>, Condvar)>;

pub struct Relay {
    port: u16,
    shared: Shared,
}

impl Relay {
    pub fn to(server: &LocalServer) -> Self {
        let listener =
            std::iter::repeat_with(|| TcpListener::bind(("127.0.0.1", free_port()?))).find_map(Result::ok).unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), shared: Shared::default() };
        let (shared, upstream) = (relay.shared.clone(), server.address());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.0.lock().unwrap().is_closed) {
                let upstream = shared.0.lock().unwrap().upstream.clone().unwrap_or_else(|| upstream.clone());
                if !shared.0.lock().unwrap().is_partitioned
                    && let Ok(server) = TcpStream::connect(upstream)
                {
                    join(client, server, shared.clone());
                }
            }
        });
        relay
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn set(&self, change: impl FnOnce(&mut Faults)) {
        change(&mut self.shared.0.lock().unwrap());
        self.shared.1.notify_all();
    }

    pub fn wait_until_holding(&self) {
        super::eventually("the relay holds a request", || self.shared.0.lock().unwrap().is_holding);
    }

    /// New connections go to another server, as when a host name moves.
    pub fn lead_to(&self, server: &LocalServer) {
        self.set(|faults| faults.upstream = Some(server.address()));
    }

    /// While it is partitioned, it takes no connection.
    pub fn partition(&self, is_partitioned: bool) {
        self.set(|faults| faults.is_partitioned = is_partitioned);
        self.cut();
    }

    /// Cuts every open connection.
    pub fn cut(&self) {
        self.set(|faults| faults.streams.drain(..).for_each(|stream| _ = stream.shutdown(Shutdown::Both)));
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.set(|faults| (faults.is_closed, faults.holds) = (true, None));
        self.cut();
        _ = TcpStream::connect(self.address());
    }
}

fn join(client: TcpStream, server: TcpStream, shared: Shared) {
    _ = (client.set_nodelay(true), server.set_nodelay(true));
    let copy = |stream: &TcpStream| stream.try_clone().unwrap();
    let mut faults = shared.0.lock().unwrap();
    faults.streams.retain(|stream| stream.peer_addr().is_ok());
    faults.streams.push(copy(&client));
    drop(faults);

    let (from, to, for_replies) = (copy(&server), copy(&client), shared.clone());
    std::thread::spawn(move || pump(from, to, |_| !for_replies.0.lock().unwrap().loses_replies));
    let sender = copy(&client);
    std::thread::spawn(move || {
        pump(client, server, |request| {
            let holds = |words: &str| memchr::memmem::find(request, words.as_bytes()).is_some();
            let mut faults = shared.0.lock().unwrap();
            if faults.cuts_after.is_some_and(holds) {
                _ = sender.shutdown(Shutdown::Both);
            }
            if !faults.is_holding && faults.holds.as_deref().is_some_and(holds) {
                faults.is_holding = true;
                faults = shared.1.wait_while(faults, |faults| faults.holds.is_some()).unwrap();
                faults.is_holding = false;
            }
            while let Some((old, new)) = faults.rewrites
                && let Some(at) = memchr::memmem::find(request, old.as_bytes())
            {
                request[at..at + old.len()].copy_from_slice(new.as_bytes());
            }
            true
        });
    });
}

fn pump(mut from: TcpStream, mut to: TcpStream, mut passes: impl FnMut(&mut [u8]) -> bool) {
    let mut buffer = vec![0; 256 * 1024];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if passes(&mut buffer[..length]) && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    _ = to.shutdown(Shutdown::Write);
}
