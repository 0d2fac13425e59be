//! Writes the planned file from the old and the new one.

use crate::placement::{Kind, Placement};
use crate::topology::{PlacementEntry, PreviousEntry, SettingsEntry, Shard, ShardEntry, Topology, TopologyFile};

/// The new file may be only a list of shards, so the old one gives the rest.
pub(super) fn with_old_settings(mut new: TopologyFile, old: &TopologyFile) -> TopologyFile {
    let (old_defaults, given) = (old.defaults.clone().unwrap_or_default(), new.defaults.clone().unwrap_or_default());
    for shard in &mut new.shards {
        if let Some(earlier) = old.shards.iter().find(|earlier| earlier.name == shard.name) {
            inherit(&mut shard.settings, &earlier.settings, &old_defaults, &given);
            for address in shard.primary.iter_mut().chain(&mut shard.replicas).chain(&mut shard.sentinels) {
                let mut urls = earlier.primary.iter().chain(&earlier.replicas).chain(&earlier.sentinels);
                if let Some(url) = urls.find(|url| is_url_of(url.expose(), address.expose())) {
                    *address = url.clone();
                }
            }
        }
    }
    let mut defaults = given;
    inherit(&mut defaults, &old_defaults, &old_defaults, &old_defaults);
    // A new password for everyone is still the same user's.
    defaults.username = defaults.username.or(old_defaults.username);
    let or_old = |new: Vec<String>, old: &[String]| if new.is_empty() { old.to_vec() } else { new };
    let lists_slots = new.shards.iter().any(|shard| shard.slots.is_some());
    TopologyFile {
        schema: new.schema.or_else(|| old.schema.clone()),
        version: new.version.or(old.version),
        deployment: old.deployment.clone(),
        epoch: old.epoch,
        placement: new.placement.or(old.placement.filter(|_| lists_slots)),
        defaults: Some(defaults).filter(|defaults| *defaults != SettingsEntry::default()),
        keys: or_old(new.keys, &old.keys),
        pinned: or_old(new.pinned, &old.pinned),
        disposable: new.disposable.or(old.disposable),
        shards: new.shards,
        previous: None,
    }
}

/// Whether a URL, with its scheme and perhaps a login and database, is that of a bare `host:port`.
fn is_url_of(url: &str, server: &str) -> bool {
    let Some((_, rest)) = url.split_once("://") else { return false };
    let rest = rest.rsplit('@').next().unwrap_or(rest);
    rest.split('/').next().is_some_and(|named| named.trim().eq_ignore_ascii_case(server.trim()))
}

/// Gives `own` each setting of `earlier` that it lacks, unless the new defaults make another choice than the old did.
fn inherit(
    own: &mut SettingsEntry,
    earlier: &SettingsEntry,
    old_defaults: &SettingsEntry,
    new_defaults: &SettingsEntry,
) {
    macro_rules! inherit {
        ($(($($field:ident),+))*) => {$(
            if $(own.$field.is_none() && (new_defaults.$field.is_none() || new_defaults.$field == old_defaults.$field))&&+ {
                $(own.$field = earlier.$field.clone();)+
            }
        )*};
    }
    inherit!((database)(timeout_ms)(pool_size)(stale_reads)(username, password, password_env, password_file));
    inherit!((tls)(ca_file)(cert_file, key_file)(sentinel_username)(sentinel_password_env));
}

pub(super) fn set_slots(file: &mut TopologyFile, placement: &Placement) {
    file.placement = Some(PlacementEntry { kind: Kind::Slots, base: Some(placement.base()) });
    for (shard, slots) in file.shards.iter_mut().zip(placement.ranges()) {
        shard.slots = Some(slots.to_string());
    }
}

pub(super) fn set_previous(file: &mut TopologyFile, old: &Topology) {
    let old_defaults = old.file().defaults.clone().unwrap_or_default();
    let mut shards = Vec::new();
    for (entry, shard) in old.file().shards.iter().zip(old.shards()) {
        shards.push(if file.shards.iter().any(|listed| listed.name == entry.name) {
            ShardEntry { name: entry.name.clone(), slots: entry.slots.clone(), ..ShardEntry::default() }
        } else {
            retiring(entry.clone(), shard, &old_defaults, file)
        });
    }
    let placement = old.file().placement.or(Some(PlacementEntry { kind: Kind::Modulo, base: None }));
    file.previous = Some(PreviousEntry { placement, shards });
}

/// Spells out each setting whose default changes, so that the shard is reached just as before.
fn retiring(mut entry: ShardEntry, shard: &Shard, old: &SettingsEntry, file: &mut TopologyFile) -> ShardEntry {
    let mut absent = SettingsEntry::default();
    let new = file.defaults.as_mut().unwrap_or(&mut absent);
    let (own, effective) = (&mut entry.settings, shard.settings());
    if old.database != new.database {
        own.database = Some(effective.database);
    }
    if old.pool_size != new.pool_size {
        own.pool_size = Some(effective.pool_size);
    }
    if old.tls != new.tls {
        own.tls = Some(effective.tls);
    }
    for hand_down in HAND_DOWN {
        let (mut was, mut will_be) = (own.clone(), own.clone());
        hand_down(&mut was, &mut old.clone());
        hand_down(&mut will_be, &mut new.clone());
        if was == *own && will_be != *own {
            // A shard cannot say "no password", so the new default goes to the shards that it was meant for.
            file.shards.iter_mut().for_each(|listed| hand_down(&mut listed.settings, &mut new.clone()));
            hand_down(&mut SettingsEntry::default(), new);
        } else if was != will_be {
            *own = was;
        }
    }
    entry
}

/// For each setting that has no single built-in value: takes it out of the defaults, and gives it to a shard that lacks it.
const HAND_DOWN: [fn(&mut SettingsEntry, &mut SettingsEntry); 7] = [
    |own, defaults| fill(&mut own.timeout_ms, &mut defaults.timeout_ms),
    |own, defaults| fill(&mut own.username, &mut defaults.username),
    |own, defaults| fill(&mut own.ca_file, &mut defaults.ca_file),
    |own, defaults| fill(&mut own.sentinel_username, &mut defaults.sentinel_username),
    |own, defaults| fill(&mut own.sentinel_password_env, &mut defaults.sentinel_password_env),
    |own, defaults| {
        let password = (defaults.password.take(), defaults.password_env.take(), defaults.password_file.take());
        if own.password.is_none() && own.password_env.is_none() && own.password_file.is_none() {
            (own.password, own.password_env, own.password_file) = password;
        }
    },
    |own, defaults| {
        let certificate = (defaults.cert_file.take(), defaults.key_file.take());
        if own.cert_file.is_none() {
            (own.cert_file, own.key_file) = certificate;
        }
    },
];

fn fill<T>(own: &mut Option<T>, default: &mut Option<T>) {
    *own = own.take().or(default.take());
}
