//! Three servers, with as much of Redis's replication and persistence as the planner looks at.

use crate::Shard;
use crate::native::guard::Listing;
use crate::native::guard::deployment::Deployment;
use crate::native::guard::discovery::{Discovery, NodeStatus, Probe, replaced_primaries};
use crate::native::guard::layout::Place;
use crate::native::guard::reach;
use crate::native::guard::record::Record;
use crate::native::guard::store::Found;
use crate::native::net::Info;
use crate::native::{Error, Result};
use crate::topology::Servers;
use std::hash::{Hash, Hasher};

/// Servers 0 and 1 take turns as the primary of shard `a`, and this one is shard `b`.
pub const WITNESS: usize = 2;
const FIRST_PORT: usize = 7000;

pub fn address(server: usize) -> String {
    format!("127.0.0.1:{}", FIRST_PORT + server)
}

pub fn server_of(shard: &Shard) -> usize {
    let Servers::Fixed { primary, .. } = shard.servers() else { unreachable!("the model has no Sentinels") };
    usize::from(primary.port()) - FIRST_PORT
}

/// A layout, told from others by what the model can change in it.
#[derive(Debug, Clone)]
pub struct Known(pub Deployment);

impl Known {
    pub fn primary(&self) -> usize {
        usize::from(self.0.shards[0].place.primary != Some(address(0)))
    }

    fn key(&self) -> (u32, usize, u32, bool) {
        (self.0.epoch, self.primary(), self.0.shards[0].term, self.0.shards[0].unfenced.is_some())
    }
}

/// A record without its random revision.
#[derive(Debug, Clone)]
pub struct Stored(pub Record);

impl Stored {
    pub fn layout(&self) -> Known {
        Known(self.0.deployment.clone())
    }

    fn key(&self) -> (Known, &str, u32, bool) {
        (self.layout(), &self.0.own.run, self.0.own.term, self.0.own.loss.is_some())
    }
}

macro_rules! compare_by_key {
    ($($type:ty),*) => {$(
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.key() == other.key()
            }
        }

        impl Hash for $type {
            fn hash<H: Hasher>(&self, hasher: &mut H) {
                self.key().hash(hasher);
            }
        }
    )*};
}
compare_by_key!(Known, Stored);

/// What replication and a snapshot carry.
#[derive(Debug, Clone, PartialEq, Hash)]
pub struct Data {
    /// A bit for each acknowledged write.
    pub writes: u8,
    pub record: Option<Stored>,
    /// The operator whose token it has.
    pub lock: Option<usize>,
    /// A replication id and an offset, now and at the last change of id.
    pub position: (usize, u8),
    pub fork: Option<(usize, u8)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Hash)]
pub enum Role {
    Primary,
    /// It follows the other server of shard `a`.
    Replica,
    Fenced,
}

#[derive(Debug, Clone, PartialEq, Hash)]
pub struct Server {
    pub data: Data,
    pub disk: Data,
    pub role: Role,
    pub is_reachable: bool,
    pub starts: usize,
    pub has_followed: bool,
    pub forks: usize,
}

#[derive(Debug, Clone, PartialEq, Hash)]
pub struct Fleet(pub [Server; 3]);

impl Fleet {
    pub fn run(&self, server: usize) -> String {
        format!("{server}-{}", self.0[server].starts)
    }

    pub fn is_fed(&self, server: usize) -> bool {
        self.0[server].role == Role::Replica
            && self.0[..2].iter().all(|it| it.is_reachable)
            && self.0[1 - server].role == Role::Primary
    }

    /// A replica with a link is never behind. One that is cut off stands for lag.
    pub fn replicate(&mut self) {
        if let Some(replica) = (0..2).find(|&server| self.is_fed(server)) {
            (self.0[replica].data, self.0[replica].has_followed) = (self.0[1 - replica].data.clone(), true);
        }
    }

    pub fn write(&mut self, server: usize, change: impl FnOnce(&mut Data)) {
        change(&mut self.0[server].data);
        self.0[server].data.position.1 += 1;
        self.replicate();
    }

    /// As `REPLICAOF NO ONE` does, and a start from a snapshot.
    pub fn make_primary(&mut self, index: usize) {
        let server = &mut self.0[index];
        (server.role, server.forks, server.data.fork) = (Role::Primary, server.forks + 1, Some(server.data.position));
        server.data.position.0 = 3 * server.forks + index;
        self.replicate();
    }

    /// It starts with no `replicaof`.
    pub fn restart(&mut self, index: usize, snapshot: Data) {
        let server = &mut self.0[index];
        (server.starts, server.is_reachable, server.has_followed) = (server.starts + 1, true, false);
        (server.data, server.disk) = (snapshot.clone(), snapshot);
        self.make_primary(index);
    }

    fn status(&self, index: usize, shard: &Shard) -> Result<NodeStatus> {
        let (server @ Server { data, .. }, Servers::Fixed { primary, .. }) = (&self.0[index], shard.servers()) else {
            unreachable!("the model has no Sentinels")
        };
        if !server.is_reachable {
            return Err(Error::Unavailable(String::from("it does not answer")));
        }
        let mut text =
            format!("run_id:{}\ntotal_net_repl_input_bytes:{}\n", self.run(index), u8::from(server.has_followed));
        text += &format!("master_replid:{}\nmaster_repl_offset:{}\n", data.position.0, data.position.1);
        text.extend(data.fork.map(|(id, offset)| format!("master_replid2:{id}\nsecond_repl_offset:{}\n", offset + 1)));
        if server.role != Role::Primary {
            let port = if server.role == Role::Fenced { 0 } else { FIRST_PORT + 1 - index };
            let link = if self.is_fed(index) { "up" } else { "down" };
            text += &format!("role:slave\nmaster_host:127.0.0.1\nmaster_port:{port}\nmaster_link_status:{link}\n");
        }
        text.extend((data.writes > 0 || data.record.is_some()).then_some("db0:keys\n"));
        Ok(NodeStatus {
            address: primary.clone(),
            info: Info::from_frame(format!("${}\r\n{text}\r\n", text.len()).as_bytes())?,
            found: Found { record: data.record.clone().map(|stored| stored.0), head: Vec::new() },
            spare: None,
            is_locked: data.lock.is_some(),
            keys: Some(data.writes.count_ones().into()),
            other_database: None,
        })
    }

    /// What `Discovery::take` and `with_replaced_primaries` give, with these servers in place of the network.
    pub fn discover(&self, listing: &Listing, known: Option<&Deployment>) -> Result<Discovery> {
        let mut discovery = Discovery::default();
        let mut leads = listing.entry_points();
        loop {
            let count = discovery.probes.len();
            for shard in leads {
                if discovery.at(&shard).is_none() {
                    let status = self.status(server_of(&shard), &shard);
                    discovery.probes.push(Probe { place: Place::of(&shard), status, shard });
                }
            }
            if discovery.probes.len() == count {
                return Ok(discovery);
            }
            leads = discovery.conclude(listing, known)?;
            if let Some(newest) = &discovery.deployment {
                leads.extend(replaced_primaries(newest, &reach::shards(newest, listing)?));
            }
        }
    }
}
