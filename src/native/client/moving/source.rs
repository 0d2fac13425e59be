//! Runs a request on the source, so that it cannot slip past the start of the move.

use crate::native::client::link::Link;
use crate::native::client::pool::Lease;
use crate::native::commands::{Class, classify};
use crate::native::net::{Deadline, Request, parse};
use crate::native::{Error, Result};
use redis::{Cmd, FromRedisValue, Pipeline, Value};

/// Runs a request as a transaction on a connection that watches the record, and gives its reply as if it were none.
/// `None` means that nothing ran, so it must be tried again.
///
/// A command that Redis will not even queue aborts a transaction, but spoils nothing else in a pipeline. So its error is
/// kept in `replies`, which has a place for each command, and the next try leaves it out.
pub(super) async fn run_watched(
    lease: Lease,
    request: Request<'_>,
    replies: &mut [Option<Value>],
    deadline: Deadline,
) -> Result<Option<Value>> {
    // Inside the transaction, WAIT would answer at once, and for the writes before it began.
    let is_wait = |command: &Cmd| !request.is_transaction() && matches!(classify(command), Ok(Class::Wait));
    let (waits, mut queued): (Vec<_>, Vec<_>) = request
        .commands()
        .zip(replies.iter_mut())
        .filter(|(_, reply)| reply.is_none())
        .partition(|(command, _)| is_wait(command));
    let mut transaction = Pipeline::with_capacity(queued.len());
    queued.iter().for_each(|&(command, _)| _ = transaction.add_command(command.clone()));
    match lease.connection.send(Request::Pipeline(transaction.atomic()), deadline).await {
        Ok(Value::Array(values)) => queued.into_iter().zip(values).for_each(|((_, reply), value)| *reply = Some(value)),
        Ok(Value::Nil) => {
            lease.release();
            return Ok(None);
        }
        Err(Error::Redis(aborted)) if !request.is_transaction() => {
            lease.release();
            for (position, error) in aborted.clone().into_server_errors().as_deref().unwrap_or_default() {
                *queued.get_mut(*position).ok_or_else(|| Error::Redis(aborted.clone()))?.1 =
                    Some(Value::ServerError(error.clone()));
            }
            return Ok(None);
        }
        other => return parse(other?),
    }
    for (command, reply) in waits {
        let waited = lease.connection.send(Request::Command(command), deadline).await;
        *reply = Some(waited.map_err(|error| Error::outcome_unknown(error.before_sending()))?);
    }
    lease.release();
    Ok(Some(shaped_for(request, replies.iter_mut().filter_map(Option::take).collect())))
}

/// Runs a request that only reads, and then a question whose answer says whether what it read was current.
pub(super) async fn read_then_ask<T: FromRedisValue>(
    source: &Link,
    request: Request<'_>,
    question: Cmd,
    deadline: Deadline,
) -> Result<(Value, T)> {
    let mut pipeline = Pipeline::new();
    request.commands().for_each(|command| _ = pipeline.add_command(command.clone()));
    if request.is_transaction() {
        pipeline.atomic();
    }
    let replies = source
        .send(Request::Pipeline(pipeline.add_command(question)), deadline)
        .await
        .map_err(Error::before_sending)?;
    let mut replies = replies.into_sequence().unwrap_or_default();
    let answer = parse(replies.pop().unwrap_or_default())?;
    Ok((shaped_for(request, replies), answer))
}

fn shaped_for(request: Request<'_>, mut replies: Vec<Value>) -> Value {
    match request {
        Request::Command(_) => replies.pop().unwrap_or_default(),
        Request::Pipeline(_) => Value::Array(replies),
    }
}
