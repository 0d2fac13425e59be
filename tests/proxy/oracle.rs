//! Runs one scenario on a plain Redis and through the proxy, and requires the same outcome.

use crate::caller::Caller;
use crate::site::Site;
use crate::support::*;
use shardwise::native::local::LocalServer;

/// Where a scenario runs: the address that its callers use, and the server that has their keys.
pub struct Stage<'a> {
    address: String,
    prefix: String,
    pub server: &'a mut LocalServer,
}

impl Stage<'_> {
    pub fn caller(&self) -> Caller {
        Caller::to(&self.address)
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

/// The proxy has its default settings. Gives the outcome.
#[track_caller]
pub fn as_on_one_redis<T: PartialEq + std::fmt::Debug + Send>(scenario: impl Fn(Stage<'_>) -> T + Sync) -> T {
    let (mut site, mut single) = (Site::with_defaults("", |_, _| ()), server());
    let prefix = site.key_on("a", "");
    let proxied = Stage { address: site.proxy.address(), prefix: prefix.clone(), server: &mut site.shards[0] };
    let plain = Stage { address: single.address(), prefix, server: &mut single };
    std::thread::scope(|scope| {
        let expected = scope.spawn(|| scenario(plain));
        let outcome = scenario(proxied);
        assert_eq!(outcome, expected.join().unwrap());
        outcome
    })
}

/// Lua that keeps the server busy, with `·` for a space. The clock of a newer server stands still until it says `BUSY`.
pub fn spin(milliseconds: u64) -> String {
    let now = "local·function·now()·local·t=redis.call('TIME')·return·t[1]*1e6+t[2]·end";
    format!("{now}·local·stop=now()+{milliseconds}e3·while·now()<stop·do·end")
}
