//! The proxy's HTTP port: its health, its metrics, the live topology, and who may ask for what.

use super::caller::Access;
use super::rest;
use super::shared::{Shared, is_secret};
use crate::native::engine::Engine;
use crate::native::guard::reach;
use crate::native::net::dial::Socket;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use std::borrow::Cow;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

const MAX_HEAD_BYTES: usize = 64 * 1024;
/// A connection that sends no request for so long is closed.
const IDLE_WAIT: Duration = Duration::from_secs(120);
/// How long the body of a refused request is read and thrown away.
const DISCARD_WAIT: Duration = Duration::from_secs(5);

pub(super) type Response = hyper::Response<Full<Bytes>>;

pub(super) async fn serve(socket: Box<dyn Socket>, engine: Arc<Engine>, shared: Arc<Shared>) {
    let service = hyper::service::service_fn(|request: Request<Incoming>| async {
        let (head, mut body) = request.into_parts();
        let response = respond(&head, &mut body, &engine, &shared).await;
        if !response.status().is_success() && !body.is_end_stream() {
            // A connection that is closed on a caller who is still writing is reset, and the reason never reaches it.
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            tokio::spawn(tokio::time::timeout(DISCARD_WAIT, discard));
        }
        Ok::<_, Infallible>(response)
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_WAIT).max_header_size(MAX_HEAD_BYTES);
    // A request that has arrived runs to its end, even if its caller hangs up.
    builder.half_close(true);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
    while tokio::time::timeout(Duration::from_secs(1), &mut connection).await.is_err() {
        if shared.shutdown.is_cancelled() {
            connection.as_mut().graceful_shutdown();
        }
    }
}

pub(super) fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn json_reply(status: StatusCode, body: impl Into<Bytes>) -> Response {
    reply(status, "application/json", body)
}

pub(super) fn failure(status: StatusCode, error: &str) -> Response {
    json_reply(status, json!({ "error": error }).to_string())
}

async fn respond(head: &Parts, body: &mut Incoming, engine: &Arc<Engine>, shared: &Arc<Shared>) -> Response {
    let (path, options) = (head.uri.path(), &shared.options);
    let is_page = matches!(head.method, Method::GET | Method::HEAD)
        && ["/healthz", "/metrics", "/v1/topology", "/v1/hot"].contains(&path);
    let has_tokens = options.token.is_some() || options.read_token.is_some();
    let refusal = match access(head, shared) {
        Some(access) if !is_page => return rest::respond(head, body, access, engine, shared).await,
        Some(_) => return page(path, engine, shared),
        None if is_page && (path == "/healthz" || !has_tokens) => return page(path, engine, shared),
        None if has_tokens => "WRONGPASS invalid or missing auth token",
        None => "NOAUTH commands over HTTP need a token; start the proxy with SHARDWISE_PROXY_TOKEN",
    };
    let mut response = failure(StatusCode::UNAUTHORIZED, refusal);
    response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    response
}

fn page(path: &str, engine: &Arc<Engine>, shared: &Shared) -> Response {
    let Some(view) = engine.view() else {
        return failure(StatusCode::SERVICE_UNAVAILABLE, "no server has given its topology yet");
    };
    match path {
        "/metrics" => {
            metrics::gauge!("shardwise_epoch").set(view.deployment.epoch);
            view.health().for_each(|(shard, is_up)| {
                metrics::gauge!("shardwise_shard_up", "shard" => shard.to_owned()).set(u8::from(is_up))
            });
            reply(
                StatusCode::OK,
                "text/plain; version=0.0.4",
                shared.metrics.map(|metrics| metrics.render()).unwrap_or_default(),
            )
        }
        // While keys are only being copied, those who route by themselves are still right to use the old placement.
        "/v1/topology" => {
            let file = reach::file(&view.deployment, &engine.listing(), view.is_cutting_over()).without_credentials();
            json_reply(StatusCode::OK, json!(file).to_string())
        }
        "/v1/hot" => json_reply(StatusCode::OK, json!({ "ids": shared.hot.hottest() }).to_string()),
        // One shard that is down is no reason to take the proxy out of a load balancer.
        _ => {
            let up = view.health().filter(|(_, is_up)| *is_up).count();
            let is_well = up > 0 && !shared.shutdown.is_cancelled();
            let health = json!({ "ok": is_well, "epoch": view.deployment.epoch, "shards": view.deployment.shards.len(), "shards_up": up });
            json_reply(if is_well { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, health.to_string())
        }
    }
}

fn access(head: &Parts, shared: &Shared) -> Option<Access> {
    let header = head.headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    let bearer = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "));
    let token = bearer.map(|(_, token)| Cow::from(token.trim_ascii())).or_else(|| rest::token_in(&head.uri))?;
    let options = &shared.options;
    let full = is_secret(options.token.as_ref(), &token).then_some(Access::Full);
    full.or(is_secret(options.read_token.as_ref(), &token).then_some(Access::Reads))
}
