//! The connection that a caller holds from `WATCH` to `EXEC`.

use super::dedicated::Dedicated;
use super::{Request, Session, Target};
use crate::native::Result;
use crate::native::resp::write::{self, Commands};
use bytes::Bytes;
use std::time::Duration;

pub(crate) struct Watch {
    dedicated: Dedicated,
    target: Target,
    /// Whether a key could not be watched, since its id had left. Then the transaction must abort.
    is_broken: bool,
}

impl Watch {
    /// Sends a `WATCH`, which starts a watch or adds to it, and gives the reply.
    pub async fn add(watch: &mut Option<Box<Self>>, session: &mut Session, request: Request<'_>) -> Result<Bytes> {
        loop {
            let is_first = watch.is_none();
            let current = match watch {
                Some(current) => current,
                None => {
                    let dedicated = session.engine.reserve(request.target, session.protocol, request.started).await?;
                    watch.insert(Box::new(Self { dedicated, target: Target::Anywhere, is_broken: false }))
                }
            };
            let target = current.target.clone().and(request.target.clone());
            match current.dedicated.run(session, Request { target: &target, ..request }, Duration::ZERO).await {
                Ok(Some(mut replies)) => {
                    current.target = target;
                    return Ok(replies.remove(0));
                }
                Ok(None) if is_first => *watch = None,
                Ok(None) => {
                    current.is_broken = true;
                    return Ok(Bytes::from_static(write::OK));
                }
                Err(error) => {
                    watch.take_if(|_| is_first);
                    return Err(error.before_sending());
                }
            }
        }
    }

    /// Sends a transaction. It aborts, as for a changed key, if the watch has been lost to a cut-over or a reconnect.
    pub async fn commit(self, session: &mut Session, request: Request<'_>) -> Result<Vec<Bytes>> {
        let target = self.target.clone().and(request.target.clone());
        let replies = match self.is_broken || self.dedicated.link.protocol != session.protocol {
            true => None,
            false => self.dedicated.run(session, Request { target: &target, ..request }, Duration::ZERO).await?,
        };
        match replies {
            Some(_) => self.dedicated.release(),
            None => self.end(),
        }
        Ok(replies.unwrap_or_else(|| vec![Bytes::from_static(write::null_array(session.protocol))]))
    }

    pub fn end(self) {
        if self.dedicated.connection.send(&Commands::of(&[b"UNWATCH"]).bytes, 1).is_ok() {
            self.dedicated.release();
        }
    }
}
