//! One topology in service: takes a request to the right server of the right shard.

use super::Options;
use super::moving::{Move, Turns};
use super::shard::{ShardNodes, blocking_time, send_to_primary};
use crate::Topology;
use crate::native::commands::{self, Class, CommandTable};
use crate::native::net::{Deadline, Deployment, Request};
use crate::native::{Error, Result};
use redis::{Cmd, Value};
use std::sync::Arc;
use std::time::{Duration, Instant};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Write,
    Read,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Read => "read",
        }
    }
}

#[derive(Debug, Clone)]
pub(super) enum Destination {
    Id(Result<u32, crate::ids::IdError>),
    Shard(Box<str>),
}

/// A destination under one topology.
#[derive(Clone, Copy)]
pub(super) struct Selection<'a> {
    pub routing: &'a Routing,
    pub nodes: &'a Arc<ShardNodes>,
    /// Present if a migration may change where the request's keys are.
    pub moving: Option<Move<'a>>,
}

pub(super) struct Routing {
    pub deployment: Arc<Deployment>,
    pub shards: Vec<Arc<ShardNodes>>,
    pub commands: CommandTable,
    pub turns: Turns,
}

impl Routing {
    pub fn new(topology: Topology, options: &Options) -> Result<Self> {
        let deployment = Deployment::new(topology, options.resolver.clone());
        deployment.check_settings()?;
        let shards = deployment.topology.all_shards().iter().map(|shard| ShardNodes::new(&deployment, shard)).collect();
        Ok(Self { deployment, shards, commands: CommandTable::default(), turns: Turns::default() })
    }

    pub fn select(&self, destination: &Destination) -> Result<Selection<'_>> {
        let topology = &self.deployment.topology;
        let (nodes, moving) = match destination {
            Destination::Id(hash) => {
                let route = topology.route_hash(hash.map_err(|error| Error::Refused(error.to_string()))?);
                let nodes = &self.shards[route.index];
                (nodes, route.leaving.map(|source| Move::of_id(self, route.hash, &self.shards[source.index()], nodes)))
            }
            Destination::Shard(name) => {
                let shard =
                    topology.shard(name).ok_or_else(|| Error::Refused(format!("there is no shard {name:?}")))?;
                let nodes = &self.shards[shard.index()];
                (nodes, topology.previous().map(|_| Move::on_shard(self, nodes)))
            }
        };
        Ok(Selection { routing: self, nodes, moving })
    }
}

/// What a request's commands need, taken together.
#[derive(Debug, Clone, Copy)]
pub(super) struct Needs {
    pub only_reads: bool,
    pub blocks: bool,
    pub flushes: bool,
    /// A cursor means nothing on another server, so scans do not take turns among replicas.
    pub has_cursor: bool,
}

impl Needs {
    pub const NONE: Self = Self { only_reads: true, blocks: false, flushes: false, has_cursor: false };

    pub fn with(self, class: Class) -> Self {
        Self {
            only_reads: self.only_reads && class.is_read(),
            blocks: self.blocks || matches!(class, Class::Blocking | Class::Wait),
            flushes: self.flushes || class == Class::Flush,
            has_cursor: self.has_cursor || class == Class::Cursor,
        }
    }
}

impl Selection<'_> {
    pub async fn run(self, role: Role, request: Request<'_>, needs: Needs) -> Result<Value> {
        let started = Instant::now();
        let blocks = needs.blocks && !request.is_transaction();
        let deadline = self.nodes.deadline(if blocks { blocking_time(request) } else { Duration::ZERO });
        let result = async {
            if role == Role::Read && !needs.only_reads {
                for command in request.commands() {
                    Box::pin(self.require_read(command, deadline)).await?;
                }
            }
            if let Some(moving) = self.moving {
                return Ok(Box::pin(moving.run(request, Needs { blocks, ..needs }, deadline)).await?.0);
            }
            if role == Role::Read && !blocks && !needs.has_cursor {
                return self.nodes.read(request, deadline).await;
            }
            let link = self.nodes.primary.link(deadline).await?;
            let reply = send_to_primary(&link, request, blocks, deadline).await?;
            if needs.flushes {
                // Only now is it certain that the server is the same, so the record goes back before any new key.
                _ = Box::pin(link.check()).await;
            }
            Ok(reply)
        }
        .await;
        self.nodes.meters.record(role, request.commands().count(), started, &result);
        result
    }

    async fn require_read(self, command: &Cmd, deadline: Deadline) -> Result<()> {
        if commands::classify(command)?.is_read() {
            return Ok(());
        }
        let spec = async { self.routing.commands.spec(&self.any_link(deadline).await?.connection, command).await };
        match spec.await {
            Ok(spec) if spec.is_read_only => Ok(()),
            Ok(_) | Err(Error::Config(_)) => Err(Error::Refused(format!(
                "{} is not a read-only command, and this is a read handle; use write(id), or `exec` without --read",
                commands::name(command)
            ))),
            Err(error) => Err(error),
        }
    }

    /// A primary that can answer questions about commands.
    pub async fn any_link(self, deadline: Deadline) -> Result<Arc<super::link::Link>> {
        match self.moving {
            Some(moving) => moving.any_link(deadline).await,
            None => self.nodes.primary.link(deadline).await,
        }
    }
}
