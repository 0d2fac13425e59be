//! Commands over HTTP, in the REST protocol of Upstash, so that its client libraries work unchanged. See docs/http.md.

mod commands;
mod replies;
mod scripts;

pub(super) use commands::token_in;

use super::caller::{Access, Caller, Next};
use super::http::{Response, failure, reply};
use super::refusals;
use super::shared::Shared;
use crate::native::engine::{Engine, Home};
use crate::native::net::Charge;
use crate::native::resp::OwnedCommand;
use bytes::Bytes;
use commands::Batch;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{ALLOW, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, StatusCode};
use replies::Format;
use std::sync::Arc;
use std::time::{Duration, Instant};

const MAX_BODY_BYTES: usize = 16 * 1024 * 1024;
const BODY_WAIT: Duration = Duration::from_secs(30);

/// Why a request as a whole has no results.
struct Refusal(StatusCode, String);

impl From<String> for Refusal {
    fn from(cause: String) -> Self {
        Self(StatusCode::BAD_REQUEST, format!("ERR {cause}"))
    }
}

pub(super) async fn respond(
    head: &Parts,
    body: &mut Incoming,
    access: Access,
    engine: &Arc<Engine>,
    shared: &Arc<Shared>,
) -> Response {
    if !matches!(head.method, Method::GET | Method::HEAD | Method::POST | Method::PUT) {
        let mut response = failure(StatusCode::METHOD_NOT_ALLOWED, "ERR use GET, HEAD, POST or PUT");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD, POST, PUT"));
        return response;
    }
    let answer = async {
        let (home, format) = (home(&head.headers)?, Format::asked_in(&head.headers)?);
        let allowance = shared.caller_allowance();
        let mut charge = allowance.charge();
        let late = |_| {
            let cause = format!("ERR the body did not arrive within {} seconds", BODY_WAIT.as_secs());
            Refusal(StatusCode::REQUEST_TIMEOUT, cause)
        };
        let batch = {
            let body = tokio::time::timeout(BODY_WAIT, read_body(body, &mut charge)).await.map_err(late)??;
            Batch::read(&head.uri, &body)?
        };
        reserve(&mut charge, batch.overhead())?;
        let mut caller = Caller::new(engine.clone(), shared.clone(), home, access, allowance);
        let frames = run(&mut caller, &batch.commands, &mut charge).await.ok_or_else(|| {
            let cause = "TOOBIG the commands ran, perhaps in part, but their replies pass the limit on memory";
            Refusal(StatusCode::BAD_REQUEST, format!("{cause}; ask for less at once"))
        })?;
        let (status, content_type, bytes) = replies::write(batch.form, format, frames);
        // A reply counts against the limits on memory until its caller has taken it.
        Ok(reply(status, content_type, charge.attach(bytes)))
    };
    answer.await.unwrap_or_else(|Refusal(status, error)| failure(status, &error))
}

fn home(headers: &HeaderMap) -> Result<Home, String> {
    let mut given = headers.get_all("shardwise-id").iter();
    match (given.next(), given.next()) {
        (None, _) => Ok(Home::Unsaid),
        (Some(id), None) if !id.is_empty() => {
            let id: std::borrow::Cow<'_, [u8]> = percent_encoding::percent_decode(id.as_bytes()).into();
            crate::ids::checked_hash(&id).map(Home::Id).map_err(|error| format!("the Shardwise-Id header: {error}"))
        }
        _ => Err("the Shardwise-Id header is empty or repeated".to_owned()),
    }
}

fn reserve(charge: &mut Charge, bytes: usize) -> Result<(), Refusal> {
    let full = || Refusal(StatusCode::SERVICE_UNAVAILABLE, "ERR the request passes the proxy's limit on memory".into());
    charge.add(bytes).then_some(()).ok_or_else(full)
}

/// Memory is charged as the bytes come, since a chunked body does not say how many will.
async fn read_body(body: &mut Incoming, charge: &mut Charge) -> Result<Vec<u8>, Refusal> {
    let mut bytes = Vec::new();
    loop {
        if body.size_hint().lower().saturating_add(bytes.len() as u64) > MAX_BODY_BYTES as u64 {
            let cause = format!("ERR the request is larger than the limit of {MAX_BODY_BYTES} bytes");
            return Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, cause));
        }
        let Some(frame) = body.frame().await else { return Ok(bytes) };
        let data = frame.map_err(|error| format!("the body is cut short: {error}"))?.into_data().unwrap_or_default();
        // The body, the commands that are made of it, and their copy on its way to a server.
        reserve(charge, 3 * data.len())?;
        bytes.extend_from_slice(&data);
    }
}

/// One reply for each command, or `None` as soon as there is no room for one.
async fn run(
    caller: &mut Caller,
    commands: &[OwnedCommand],
    charge: &mut Charge,
) -> Option<Vec<crate::native::Result<Bytes>>> {
    let (engine, mut frames) = (caller.engine.clone(), Vec::with_capacity(commands.len()));
    while let Some(first) = commands.get(frames.len()).map(OwnedCommand::borrow) {
        let started = Instant::now();
        // Only the first may wait or be slow. Any other that must is the first of the next round.
        let start = |view: &_| match caller.start(view, first, started) {
            Next::Stall(stall) => Err(stall),
            Next::Nothing => {
                for command in &commands[frames.len() + 1..] {
                    if !caller.has_room() || !matches!(caller.start(view, command.borrow(), started), Next::Nothing) {
                        break;
                    }
                }
                Ok(Next::Nothing)
            }
            next => Ok(next),
        };
        match engine.when_ready(started, start).await {
            Ok(Next::Slow) => {
                let reply = Box::pin(caller.run_slowly(first, &Default::default())).await.transpose()?;
                caller.session.answer(reply);
            }
            Ok(Next::Barrier) => {
                caller.shared.barrier.pass().await;
                caller.subscription_serial = Some(caller.shared.fanout().listener.serial());
            }
            Ok(Next::Close(_)) => caller.fail(refusals::unsupported(first)),
            Ok(_) => {}
            Err(error) => caller.fail(error),
        }
        while caller.has_replies() {
            let frame = std::future::poll_fn(|cx| caller.poll_reply(cx, None)).await?;
            // The frame, and the JSON that is made of it.
            charge.add(3 * frame.as_ref().map_or(0, Bytes::len)).then(|| frames.push(frame))?;
        }
    }
    Some(frames)
}
