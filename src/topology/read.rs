//! JSON text to a [`TopologyFile`]: the fields and their types.

use super::file::{PlacementEntry, PreviousEntry, Sensitive, SettingsEntry, ShardEntry, TopologyFile};
use super::json::{Node, Object, Source};
use super::problem::{InvalidTopology, Problem};
use super::{MAX_FILE_BYTES, MAX_REPLICAS};
use crate::keys::MAX_RULES;
use crate::placement::{Kind, MAX_SHARDS};

const TEXT: &str = "Unicode text in double quotes";

/// Reads as much as it can. What it could not read is among the source's problems.
pub(super) fn read(text: &str) -> Result<(TopologyFile, Source<'_>), InvalidTopology> {
    if text.len() > MAX_FILE_BYTES {
        let cause = format!("the topology is larger than the limit of {MAX_FILE_BYTES} bytes");
        return Err(InvalidTopology { problems: vec![Problem::new("$", &cause, "check that this is the right file")] });
    }
    let (mut source, root) = Source::open(text)?;
    let file = source.fields(&root, |source, object| TopologyFile {
        schema: source.text(object, "$schema"),
        version: source.whole_number(object, "version"),
        deployment: source.text(object, "deployment"),
        epoch: source.whole_number(object, "epoch"),
        placement: source.placement(object),
        defaults: source.field(object, "defaults").map(|node| source.fields(&node, Source::settings)),
        keys: source.texts(object, "keys", MAX_RULES),
        pinned: source.texts(object, "pinned", MAX_RULES),
        disposable: source.flag(object, "disposable"),
        shards: source.shards(object),
        previous: source.field(object, "previous").map(|node| {
            source.fields(&node, |source, object| PreviousEntry {
                placement: source.placement(object),
                shards: source.shards(object),
            })
        }),
    });
    Ok((file, source))
}

impl<'text> Source<'text> {
    fn placement(&mut self, parent: &mut Object<'text>) -> Option<PlacementEntry> {
        let node = self.field(parent, "placement")?;
        let (kind, base) =
            self.fields(&node, |source, object| (source.text(object, "kind"), source.whole_number(object, "base")));
        let kind = match kind.as_deref() {
            Some("modulo") => Kind::Modulo,
            Some("slots") => Kind::Slots,
            other => {
                let cause = if other.is_some() { "this is not a kind of placement" } else { "the kind is missing" };
                self.problems.add(&format!("{}.kind", node.path), cause, "write \"modulo\" or \"slots\"");
                self.problems.mark_unread(&node.path);
                return None;
            }
        };
        Some(PlacementEntry { kind, base })
    }

    fn shards(&mut self, parent: &mut Object<'text>) -> Vec<ShardEntry> {
        let shard = |source: &mut Self, object: &mut Object<'text>| ShardEntry {
            name: source.text(object, "name").unwrap_or_default(),
            primary: source.text(object, "primary").map(Sensitive::from),
            replicas: source.addresses(object, "replicas"),
            sentinels: source.addresses(object, "sentinels"),
            master_name: source.text(object, "master_name"),
            slots: source.text(object, "slots"),
            weight: source.field(object, "weight").and_then(|node| source.value(&node, "a number above 0")),
            settings: source.settings(object),
        };
        self.items(parent, "shards", MAX_SHARDS).iter().map(|node| self.fields(node, shard)).collect()
    }

    fn settings(&mut self, object: &mut Object<'text>) -> SettingsEntry {
        SettingsEntry {
            database: self.whole_number(object, "database"),
            timeout_ms: self.whole_number(object, "timeout_ms"),
            pool_size: self.whole_number(object, "pool_size"),
            username: self.text(object, "username"),
            password: self.text(object, "password").map(Sensitive::from),
            password_env: self.text(object, "password_env"),
            password_file: self.text(object, "password_file"),
            tls: self.flag(object, "tls"),
            ca_file: self.text(object, "ca_file"),
            cert_file: self.text(object, "cert_file"),
            key_file: self.text(object, "key_file"),
            stale_reads: self.flag(object, "stale_reads"),
            sentinel_username: self.text(object, "sentinel_username"),
            sentinel_password_env: self.text(object, "sentinel_password_env"),
        }
    }

    fn fields<T>(&mut self, node: &Node<'text>, read: impl FnOnce(&mut Self, &mut Object<'text>) -> T) -> T {
        let mut object = self.object(node);
        let value = read(self, &mut object);
        self.close(object);
        value
    }

    fn items(&mut self, object: &mut Object<'text>, name: &'static str, limit: usize) -> Vec<Node<'text>> {
        self.field(object, name).map_or_else(Vec::new, |node| self.list(&node, limit))
    }

    fn texts(&mut self, object: &mut Object<'text>, name: &'static str, limit: usize) -> Vec<String> {
        self.items(object, name, limit).iter().map(|node| self.value(node, TEXT).unwrap_or_default()).collect()
    }

    fn addresses(&mut self, object: &mut Object<'text>, name: &'static str) -> Vec<Sensitive> {
        self.texts(object, name, MAX_REPLICAS).into_iter().map(Sensitive::from).collect()
    }

    fn text(&mut self, object: &mut Object<'text>, name: &'static str) -> Option<String> {
        self.field(object, name).and_then(|node| self.value(&node, TEXT))
    }

    fn whole_number(&mut self, object: &mut Object<'text>, name: &'static str) -> Option<u32> {
        self.field(object, name)
            .and_then(|node| self.value(&node, "a whole number from 0 to 4294967295, without quotes"))
    }

    fn flag(&mut self, object: &mut Object<'text>, name: &'static str) -> Option<bool> {
        self.field(object, name).and_then(|node| self.value(&node, "true or false, without quotes"))
    }
}
