//! Commands over HTTP, in the REST protocol of Upstash, so that its client libraries work unchanged.

use super::caller::{Access, Caller, Next};
use super::http::{Response, failure, json_reply, reply};
use super::shared::Shared;
use crate::native::engine::{Engine, Home};
use crate::native::resp::{Item, OwnedCommand, Reader};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode, Uri};
use percent_encoding::percent_decode_str;
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

const MAX_BODY_BYTES: usize = 16 * 1024 * 1024;
const MAX_COMMANDS: usize = 100_000;
const BODY_WAIT: Duration = Duration::from_secs(30);
/// As deep as a JSON parser is likely to read.
const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    One,
    Pipeline,
    Transaction,
}

pub(super) async fn respond(
    request: Request<Incoming>,
    access: Access,
    engine: Arc<Engine>,
    shared: Arc<Shared>,
) -> Response {
    let (head, body) = request.into_parts();
    if ![Method::GET, Method::POST, Method::PUT].contains(&head.method) {
        return failure(StatusCode::METHOD_NOT_ALLOWED, "use GET, POST or PUT");
    }
    let allowance = shared.caller_allowance();
    let mut charge = allowance.charge();
    let expected = hyper::body::Body::size_hint(&body)
        .upper()
        .map_or(MAX_BODY_BYTES, |bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
    let too_large = || {
        failure(
            StatusCode::PAYLOAD_TOO_LARGE,
            &format!("ERR the request is larger than the limit of {MAX_BODY_BYTES} bytes"),
        )
    };
    if expected > MAX_BODY_BYTES {
        return too_large();
    } else if !charge.add(4 * expected) {
        return failure(StatusCode::SERVICE_UNAVAILABLE, "ERR the proxy has reached its limit on memory");
    }
    let Ok(Ok(body)) = tokio::time::timeout(BODY_WAIT, Limited::new(body, MAX_BODY_BYTES).collect()).await else {
        return too_large();
    };
    let (form, commands) = match read_commands(&head.uri, &body.to_bytes()) {
        Ok(read) => read,
        Err(cause) => return failure(StatusCode::BAD_REQUEST, &format!("ERR {cause}")),
    };
    let home = match head
        .headers
        .get("shardwise-id")
        .map(|id| crate::ids::checked_hash(&Vec::from_iter(percent_encoding::percent_decode(id.as_bytes()))))
    {
        Some(Err(error)) => return failure(StatusCode::BAD_REQUEST, &format!("ERR {error}")),
        id => id.and_then(Result::ok).map_or(Home::Unsaid, Home::Id),
    };
    let mut caller = Caller::new(engine, shared, home, access, allowance, None);
    let Some(frames) = run(&mut caller, &commands, |frame| charge.add(3 * frame.len())).await else {
        return failure(
            StatusCode::BAD_REQUEST,
            "TOOBIG the commands ran in part, but their replies pass the limit on memory; ask for less at once",
        );
    };
    let has = |name: &str, value: &str| {
        head.headers.get(name).is_some_and(|given| given.as_bytes().eq_ignore_ascii_case(value.as_bytes()))
    };
    if has("upstash-response-format", "resp2") && form != Form::Transaction {
        return reply(StatusCode::OK, "application/octet-stream", frames.concat());
    }
    write_replies(form, &frames, has("upstash-encoding", "base64"))
}

pub(super) fn query(uri: &Uri) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
    let decode = |text: &str| percent_decode_str(text).collect();
    let pairs = uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))).map(move |(name, value)| (decode(name), decode(value)))
}

fn read_commands(uri: &Uri, body: &[u8]) -> Result<(Form, Vec<OwnedCommand>), String> {
    let unread = |error: serde_json::Error| format!("failed to parse the command: it must be a JSON array ({error})");
    let (form, mut commands) = match uri.path().trim_matches('/') {
        "" => (Form::One, vec![from_json(serde_json::from_slice(body).map_err(unread)?)?]),
        path @ ("pipeline" | "multi-exec") => {
            let commands: Vec<Vec<&RawValue>> = serde_json::from_slice(body).map_err(unread)?;
            if !(1..=MAX_COMMANDS).contains(&commands.len()) {
                return Err(format!("a request holds 1 to {MAX_COMMANDS} commands"));
            }
            (
                if path == "pipeline" { Form::Pipeline } else { Form::Transaction },
                commands.into_iter().map(from_json).collect::<Result<_, _>>()?,
            )
        }
        path => {
            let mut arguments =
                Vec::from_iter(path.split('/').map(|segment| Vec::from_iter(percent_decode_str(segment))));
            arguments.extend((!body.is_empty()).then(|| body.to_vec()));
            let options = query(uri).filter(|(name, _)| name != b"_token");
            arguments.extend(options.flat_map(|(name, value)| [name, value]).filter(|word| !word.is_empty()));
            (Form::One, vec![OwnedCommand::new(arguments)])
        }
    };
    if commands.iter().any(|command| ["MULTI", "EXEC"].iter().any(|name| command.borrow().has(0, name))) {
        return Err("send a transaction's commands to /multi-exec".to_owned());
    } else if form == Form::Transaction {
        commands.insert(0, OwnedCommand::new(["MULTI"]));
        commands.push(OwnedCommand::new(["EXEC"]));
    }
    Ok((form, commands))
}

/// A number keeps the digits that it was written with.
fn from_json(arguments: Vec<&RawValue>) -> Result<OwnedCommand, String> {
    fn text(value: &RawValue) -> Result<Cow<'_, [u8]>, String> {
        match value.get().as_bytes() {
            [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => Ok(inner.into()),
            [b'"', ..] => serde_json::from_str::<String>(value.get())
                .map(|text| text.into_bytes().into())
                .map_err(|error| error.to_string()),
            [b'[' | b'{', ..] => Err("an argument is a string, a number, a boolean or null".to_owned()),
            other => Ok(other.into()),
        }
    }
    if arguments.is_empty() {
        return Err("the command is empty".to_owned());
    }
    Ok(OwnedCommand::new(arguments.into_iter().map(text).collect::<Result<Vec<_>, _>>()?))
}

/// One reply for each command, or `None` as soon as one is not `kept`.
async fn run(
    caller: &mut Caller,
    commands: &[OwnedCommand],
    mut is_kept: impl FnMut(&Bytes) -> bool,
) -> Option<Vec<Bytes>> {
    let (engine, mut frames) = (caller.engine.clone(), Vec::with_capacity(commands.len()));
    let mut take_replies = async |caller: &mut Caller| {
        while caller.has_replies() {
            frames.push(std::future::poll_fn(|cx| caller.poll_reply(cx, None)).await.filter(&mut is_kept)?);
        }
        Some(())
    };
    let mut started = Instant::now();
    for command in commands.iter().map(OwnedCommand::borrow) {
        if !caller.has_room() {
            take_replies(caller).await?;
            started = Instant::now();
        }
        let start = |view: &_| match caller.start(view, command, started) {
            Next::Stall(stall) => Err(stall),
            next => Ok(next),
        };
        match engine.when_ready(started, start).await {
            Ok(Next::Slow) => {
                take_replies(caller).await?;
                let reply = Box::pin(caller.run_slowly(command)).await?;
                caller.answer(reply);
                started = Instant::now();
            }
            Ok(Next::Close(_)) => caller.fail(&super::refusals::unsupported(command)),
            Ok(_) => {}
            Err(error) => {
                caller.fail(&error);
                started = Instant::now();
            }
        }
    }
    take_replies(caller).await.map(|()| frames)
}

fn write_replies(form: Form, frames: &[Bytes], is_base64: bool) -> Response {
    let mut json = Vec::with_capacity(frames.iter().map(|frame| frame.len() * 4 / 3 + 16).sum());
    let failed = frames.iter().find(|frame| frame[0] == b'-').filter(|_| form != Form::Pipeline);
    let mut results = Vec::from_iter(frames.iter().map(|frame| &frame[..]));
    if let Some(error) = failed.or(frames.first().filter(|_| form == Form::One)) {
        write_result(&mut json, error, is_base64);
        return json_reply(if failed.is_some() { StatusCode::BAD_REQUEST } else { StatusCode::OK }, json);
    } else if let (Form::Transaction, Some(executed)) = (form, frames.last()) {
        let mut reader = Reader(executed);
        results = (0..reader.count()).map(|_| reader.frame()).collect();
    }
    for (position, frame) in results.into_iter().enumerate() {
        json.push(if position == 0 { b'[' } else { b',' });
        write_result(&mut json, frame, is_base64);
    }
    json.push(b']');
    json_reply(StatusCode::OK, json)
}

fn write_result(json: &mut Vec<u8>, frame: &[u8], is_base64: bool) {
    let is_error = frame[0] == b'-';
    json.extend_from_slice(if is_error { br#"{"error":"#.as_slice() } else { br#"{"result":"# });
    write_value(json, &mut Reader(frame), is_base64 && !is_error, 0);
    json.push(b'}');
}

fn write_value(json: &mut Vec<u8>, reader: &mut Reader<'_>, is_base64: bool, depth: usize) {
    match reader.item() {
        Item::Integer(number) => json.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        Item::Line(b"OK") => json.extend_from_slice(br#""OK""#),
        Item::Line(text) | Item::Bulk(text) | Item::Error(text) if is_base64 => {
            let start = json.len() + 1;
            json.resize(start + text.len().div_ceil(3) * 4 + 1, b'"');
            BASE64_STANDARD.encode_slice(text, &mut json[start..]).expect("there is room");
        }
        Item::Line(text) | Item::Bulk(text) | Item::Error(text) => {
            serde_json::to_writer(json, &String::from_utf8_lossy(text)).expect("a vector takes every write");
        }
        Item::Sequence(count) if depth < MAX_DEPTH => {
            json.push(b'[');
            for position in 0..count {
                json.extend((position > 0).then_some(b','));
                write_value(json, reader, is_base64, depth + 1);
            }
            json.push(b']');
        }
        Item::Sequence(count) => {
            (0..count).for_each(|_| _ = reader.frame());
            json.extend_from_slice(b"null");
        }
        Item::Nil => json.extend_from_slice(b"null"),
    }
}
