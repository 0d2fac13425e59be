//! The commands that a server still takes while it runs a long script: `SCRIPT KILL`, `FUNCTION KILL` and `FUNCTION STATS`.

use super::{Engine, View};
use crate::Shard;
use crate::native::net::concurrently;
use crate::native::resp::write::Commands;
use crate::native::resp::{Command, Item, Protocol, Reader};
use crate::native::{Error, Result};
use crate::topology::Address;
use bytes::Bytes;

impl Engine {
    /// Asks every server on a new connection, since the script may hold up the shared one. Gives the reply of one that is
    /// running a script, if any is.
    pub async fn ask_about_script(&self, view: &View, command: Command<'_>, protocol: Protocol) -> Result<Bytes> {
        let ask_server = async |shard: &Shard, address: Address| {
            let connection = self.network.connect_to_busy_server(shard, &address, protocol).await?;
            connection.exchange(Commands { bytes: command.bytes.to_vec(), count: 1 }).await
        };
        let ask_shard = async |shard: Shard| {
            let mut addresses = Vec::from_iter(self.network.primary_address(&shard).await.ok());
            addresses.extend(self.network.replica_addresses(&shard).await.unwrap_or_default());
            concurrently(Vec::from_iter(addresses.into_iter().map(|address| ask_server(&shard, address)))).await
        };
        let is_idle = |frame: &[u8]| {
            let running = Reader(frame).field(b"running_script");
            frame.starts_with(b"-NOTBUSY") || running.is_some_and(|running| Reader(running).item() == Item::Nil)
        };
        let rank = |reply: &Result<Bytes>| reply.as_ref().map(|frame| (is_idle(frame), frame[0] == b'-')).map_err(drop);
        let replies =
            concurrently(Vec::from_iter(view.shards.iter().map(|it| ask_shard(it.shard.read().clone())))).await;
        let best = replies.into_iter().flatten().min_by_key(rank);
        best.unwrap_or_else(|| Err(Error::Unavailable("no server can be found".to_owned())))
    }
}
