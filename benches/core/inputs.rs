//! Seeded ids, topologies and Spring configurations.

use fastrand::Rng;
use shardwise::Topology;
use shardwise::placement::{Kind, slot_count};
use shardwise::topology::{PlacementEntry, ShardEntry, TopologyFile};
use std::fmt;

#[derive(Clone, Copy)]
pub enum Ids {
    Letters(usize),
    Numbers,
    Uuids,
    Emails,
    Chinese,
    Emoji,
    /// ASCII, of 1 to 64 characters.
    Mixed,
}

impl Ids {
    pub fn generate(self) -> impl Iterator<Item = String> {
        let mut rng = Rng::with_seed(131);
        std::iter::repeat_with(move || self.one(&mut rng))
    }

    fn one(self, rng: &mut Rng) -> String {
        let letter: fn(&mut Rng) -> char = Rng::alphanumeric;
        match self {
            Self::Letters(length) => text(rng, length..=length, letter),
            Self::Numbers => rng.u32(..10_000_000).to_string(),
            Self::Uuids => [8, 4, 4, 4, 12].map(|length| text(rng, length..=length, |rng| rng.digit(16))).join("-"),
            Self::Emails => {
                let domain = ["example.com", "mail.example.org", "a.example"][rng.usize(..3)];
                format!("{}@{domain}", text(rng, 4..=18, letter))
            }
            Self::Chinese => text(rng, 2..=8, |rng| rng.char('一'..='龥')),
            Self::Emoji => text(rng, 3..=8, letter) + &text(rng, 1..=3, |rng| rng.char('😀'..='🙏')),
            Self::Mixed => text(rng, 1..=64, letter),
        }
    }
}

fn text(rng: &mut Rng, lengths: std::ops::RangeInclusive<usize>, character: fn(&mut Rng) -> char) -> String {
    (0..rng.usize(lengths)).map(|_| character(rng)).collect()
}

impl fmt::Display for Ids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Letters(length) => return write!(f, "{length} characters"),
            Self::Numbers => "short numbers",
            Self::Uuids => "UUIDs",
            Self::Emails => "emails",
            Self::Chinese => "Chinese ids",
            Self::Emoji => "emoji ids",
            Self::Mixed => "mixed lengths",
        })
    }
}

pub fn describe(shards: usize, kind: Kind) -> String {
    format!("{shards} shards, {}", if kind == Kind::Slots { "slots" } else { "modulo" })
}

/// Shards with one replica each, and equal shares.
pub fn topology(shards: usize, kind: Kind) -> Topology {
    let first_slot = |shard: usize| shard * slot_count(1) as usize / shards;
    let shard = |index: usize| ShardEntry {
        name: format!("s{index}"),
        primary: Some(format!("127.0.0.1:{}", 10_000 + index).into()),
        replicas: vec![format!("127.0.0.1:{}", 20_000 + index).into()],
        slots: (kind == Kind::Slots).then(|| format!("{}-{}", first_slot(index), first_slot(index + 1) - 1)),
        ..ShardEntry::default()
    };
    let placement = Some(PlacementEntry { kind, base: None });
    TopologyFile { placement, shards: (0..shards).map(shard).collect(), ..TopologyFile::default() }.try_into().unwrap()
}

/// The XML and the properties of a Java router with this many pairs.
pub fn spring(pairs: usize) -> (String, String) {
    let (mut beans, mut router, mut properties) = (String::new(), String::new(), String::new());
    for (side, first_port) in [("write", 10_000), ("read", 20_000)] {
        let (mut list, mut map) = (String::new(), String::new());
        for pair in 0..pairs {
            let key = format!("{side}{pair}");
            properties += &format!("{key}.host=127.0.0.1\n{key}.port={}\n", first_port + pair);
            list += &format!("<value>{key}</value>\n");
            map += &format!("<entry key='{key}' value-ref='{key}Template'/>\n");
            beans += &format!(
                "<bean id='{key}' class='org.springframework.data.redis.connection.jedis.JedisConnectionFactory'>
                  <property name='hostName' value='${{{key}.host}}'/><property name='port' value='${{{key}.port}}'/>
                </bean>
                <bean id='{key}Template'><property name='connectionFactory' ref='{key}'/></bean>\n"
            );
        }
        router += &format!("<property name='{side}RedisKeys'><list>{list}</list></property>");
        router += &format!("<property name='{side}RedisTemplateKeyInstancePairs'><map>{map}</map></property>");
    }
    (
        format!("<beans xmlns='http://www.springframework.org/schema/beans'>{beans}<bean>{router}</bean></beans>"),
        properties,
    )
}
