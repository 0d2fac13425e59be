//! Pairs of servers to a valid topology file.

use super::notes::Notes;
use super::router::Pair;
use super::server::Server;
use super::{ImportError, quoted};
use crate::Topology;
use crate::placement::Kind;
use crate::topology::{FORMAT_VERSION, PlacementEntry, Problem, Sensitive, SettingsEntry, ShardEntry, TopologyFile};
use std::collections::HashSet;

const PASSWORD_VARIABLE: &str = "REDIS_PASSWORD";

pub(super) fn topology(pairs: &[Pair], notes: &mut Notes) -> Result<TopologyFile, ImportError> {
    let mut shards = pairs.iter().map(|pair| shard(pair, notes)).collect::<Result<Vec<_>, _>>()?;
    name_passwords(pairs, &mut shards, notes);
    if shards.iter().any(|shard| shard.settings.timeout_ms == Some(0)) {
        let cause =
            "Jedis's timeout 0 became \"timeout_ms\": 0, with which a command waits for ever on a silent primary";
        notes.add(format!("{cause}; consider a deadline (Spring Data Redis 1.x reads a factory's 0 as 2000)"));
    }
    let defaults = SettingsEntry {
        database: hoist(&mut shards, |settings| &mut settings.database),
        timeout_ms: hoist(&mut shards, |settings| &mut settings.timeout_ms),
        pool_size: hoist(&mut shards, |settings| &mut settings.pool_size),
        username: hoist(&mut shards, |settings| &mut settings.username),
        password_env: hoist(&mut shards, |settings| &mut settings.password_env),
        ..SettingsEntry::default()
    };
    let file = TopologyFile {
        version: Some(FORMAT_VERSION),
        placement: Some(PlacementEntry { kind: Kind::Modulo, base: None }),
        defaults: Some(defaults),
        shards,
        ..TopologyFile::default()
    };
    let topology =
        Topology::try_from(file.clone()).map_err(|invalid| in_terms_of_beans(&invalid.problems[0], pairs))?;
    topology.warnings().into_iter().for_each(|warning| notes.add(warning.cause));
    Ok(file)
}

fn shard(Pair { write_key, write, read }: &Pair, notes: &mut Notes) -> Result<ShardEntry, ImportError> {
    if read.database != write.database {
        let (reads, writes) = (read.database, write.database);
        let cause = format!("{} reads database {reads}, but {} writes database {writes}", read.label, write.label);
        return Err(read.origin.fault(cause + ", so reads never see the writes"));
    }
    let has_own_login = (&read.username, &read.password) != (&write.username, &write.password);
    let replica = (read.address != write.address).then_some(read);
    if replica.is_some() && has_own_login {
        notes.leave("a replica whose login is not its primary's, so that reads go to the primary", &read.label);
    } else if (read.timeout_ms, read.pool_size) != (write.timeout_ms, write.pool_size) {
        notes.leave("a read node's own timeout or pool size, as a shard has its primary's", &read.label);
    }
    Ok(ShardEntry {
        name: write_key.clone(),
        primary: Some(address(write)),
        replicas: replica.filter(|_| !has_own_login).map(address).into_iter().collect(),
        settings: SettingsEntry {
            database: Some(write.database),
            timeout_ms: write.timeout_ms,
            pool_size: write.pool_size,
            username: write.username.clone(),
            ..SettingsEntry::default()
        },
        ..ShardEntry::default()
    })
}

fn address(server: &Server) -> Sensitive {
    format!("{}{}", if server.tls { "rediss://" } else { "" }, server.address).into()
}

/// One variable serves if there is only one password. Otherwise each shard has its own.
fn name_passwords(pairs: &[Pair], shards: &mut [ShardEntry], notes: &mut Notes) {
    let passwords: HashSet<_> = pairs.iter().filter_map(|pair| pair.write.password.as_ref()).collect();
    let mut taken = HashSet::new();
    for (position, (pair, shard)) in (1..).zip(pairs.iter().zip(shards)) {
        if pair.write.password.is_none() {
            continue;
        }
        let mut variable = PASSWORD_VARIABLE.to_owned();
        if passwords.len() > 1 {
            variable += "_";
            variable += &shard.name.to_ascii_uppercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            while taken.contains(&variable) {
                variable += &format!("_{position}");
            }
        }
        if taken.insert(variable.clone()) {
            notes.add(format!("set {variable} to the password of {}", pair.write.label));
        }
        shard.settings.password_env = Some(variable);
    }
}

/// Takes a setting out of the shards, and gives it, if it is the same in all.
fn hoist<T: Clone + PartialEq>(
    shards: &mut [ShardEntry],
    field: fn(&mut SettingsEntry) -> &mut Option<T>,
) -> Option<T> {
    let first = field(&mut shards.first_mut()?.settings).clone()?;
    shards.iter_mut().all(|shard| field(&mut shard.settings).as_ref() == Some(&first)).then(|| {
        shards.iter_mut().for_each(|shard| *field(&mut shard.settings) = None);
        first
    })
}

/// The operator has beans to fix, and no JSON.
fn in_terms_of_beans(problem: &Problem, pairs: &[Pair]) -> ImportError {
    let (mut origin, mut cause) = (None, format!("{}: {}", problem.path, problem.cause));
    for (index, Pair { write_key, write, read }) in pairs.iter().enumerate() {
        let key = quoted(write_key);
        for (field, server, name) in [
            ("primary", write, format!("{} (the master of {key})", write.label)),
            ("replicas[0]", read, format!("{} (the read node of {key})", read.label)),
            ("name", write, format!("the write key {key}")),
        ] {
            let path = format!("$.shards[{index}].{field}");
            origin = origin.or((problem.path == path).then_some(&server.origin));
            cause = cause.replacen(&path, &name, 1);
        }
    }
    origin.unwrap_or(&pairs[0].write.origin).fault(cause)
}
