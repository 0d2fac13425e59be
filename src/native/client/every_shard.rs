//! Work that spans all shards.

use super::Client;
use super::link::Link;
use super::routing::Routing;
use crate::native::admin::scan::Scan;
use crate::native::net::concurrently;
use crate::native::{Error, Phase, Result};
use futures_util::{Stream, TryStreamExt, stream};
use redis::{Cmd, FromRedisValue, RedisResult};
use std::sync::Arc;
use std::time::Duration;

impl Client {
    /// Runs a command on every primary at once, and gives each shard's name and result in list order.
    pub async fn on_every_shard<T: FromRedisValue>(&self, command: &Cmd) -> Vec<(String, RedisResult<T>)> {
        let names: Vec<String> = self.routing().shards.iter().map(|nodes| nodes.shard().name().to_owned()).collect();
        concurrently(names.into_iter().map(|name| async move {
            let result = command.query_async(&mut self.shard(&name)).await;
            (name, result)
        }))
        .await
    }

    /// Every key on every primary that matches a `SCAN` pattern, with its shard's name. A key may come twice.
    ///
    /// While a migration is moving keys it ends with an error, since a key could slip past it.
    pub fn scan(&self, pattern: &str) -> impl Stream<Item = Result<(String, Vec<u8>)>> + Send + use<> {
        let walk =
            Walk { routing: self.routing(), pattern: pattern.to_owned(), shard: 0, current: None, was_settled: None };
        let pages = stream::try_unfold(walk, |mut walk| async move {
            let page = walk.next_page().await.map_err(Error::before_sending)?;
            Ok::<_, Error>(
                page.map(|(name, keys)| (stream::iter(keys.into_iter().map(move |key| Ok((name.clone(), key)))), walk)),
            )
        });
        pages.try_flatten()
    }
}

struct Walk {
    routing: Arc<Routing>,
    pattern: String,
    shard: usize,
    /// A cursor is good only on the server that gave it, so a shard's scan keeps to one connection.
    current: Option<(Arc<Link>, Scan)>,
    was_settled: Option<bool>,
}

impl Walk {
    async fn next_page(&mut self) -> Result<Option<(String, Vec<Vec<u8>>)>> {
        let topology = &self.routing.deployment.topology;
        loop {
            // A retired shard may have been shut down.
            let shards = if self.was_settled == Some(true) { topology.shards() } else { topology.all_shards() };
            let Some(shard) = shards.get(self.shard) else { return Ok(None) };
            let nodes = &self.routing.shards[self.shard];
            let (link, scan) = match &mut self.current {
                Some(current) => current,
                None => self
                    .current
                    .insert((nodes.primary.link(nodes.deadline(Duration::ZERO)).await?, Scan::matching(&self.pattern))),
            };
            let Some(keys) = scan.next_page(&link.connection).await? else {
                (self.shard, self.current) = (self.shard + 1, None);
                continue;
            };
            let phase = if topology.previous().is_some() { link.check().await? } else { Phase::Settled };
            let is_settled = phase == Phase::Settled;
            if matches!(phase, Phase::Committed | Phase::Moving)
                || *self.was_settled.get_or_insert(is_settled) != is_settled
            {
                return Err(Error::Refused(
                    "keys are moving between shards; scan again when the migration has finished".to_owned(),
                ));
            }
            return Ok(Some((shard.name().to_owned(), keys)));
        }
    }
}
