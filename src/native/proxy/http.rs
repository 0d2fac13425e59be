//! The proxy's HTTP port: its health, its metrics, the live topology, and who may ask for what.

use super::caller::Access;
use super::rest;
use super::shared::{Shared, is_secret};
use crate::native::engine::Engine;
use crate::native::guard::reach;
use crate::native::net::dial::Socket;
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const MAX_HEAD_BYTES: usize = 64 * 1024;
/// A connection that sends no request for so long is closed.
const IDLE_WAIT: Duration = Duration::from_secs(120);

pub(super) type Response = hyper::Response<Full<Bytes>>;

pub(super) async fn serve(socket: Box<dyn Socket>, engine: Arc<Engine>, shared: Arc<Shared>) {
    let service = hyper::service::service_fn(|request| {
        let (engine, shared) = (engine.clone(), shared.clone());
        async move { Ok::<_, std::convert::Infallible>(respond(request, engine, shared).await) }
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_WAIT).max_buf_size(MAX_HEAD_BYTES);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
    while tokio::time::timeout(Duration::from_secs(1), &mut connection).await.is_err() {
        if shared.is_draining.load(Relaxed) {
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

pub(super) fn json_reply(status: StatusCode, body: impl Into<Bytes>) -> Response {
    reply(status, "application/json", body)
}

pub(super) fn failure(status: StatusCode, error: &str) -> Response {
    json_reply(status, json!({ "error": error }).to_string())
}

async fn respond(request: Request<Incoming>, engine: Arc<Engine>, shared: Arc<Shared>) -> Response {
    let (access, path) = (access(&request, &shared), request.uri().path());
    let is_page = matches!(*request.method(), Method::GET | Method::HEAD)
        && ["/healthz", "/metrics", "/v1/topology", "/v1/hot"].contains(&path);
    match access {
        Some(access) if !is_page => return rest::respond(request, access, engine, shared).await,
        None if !is_page && shared.options.token.is_none() => {
            return failure(
                StatusCode::UNAUTHORIZED,
                "commands over HTTP need a token; start the proxy with SHARDWISE_PROXY_TOKEN",
            );
        }
        None if !is_page || path != "/healthz" && shared.options.token.is_some() => {
            return failure(StatusCode::UNAUTHORIZED, "WRONGPASS invalid or missing auth token");
        }
        _ => {}
    }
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
            let is_well = up > 0 && !shared.is_draining.load(Relaxed);
            let health = json!({ "ok": is_well, "epoch": view.deployment.epoch, "shards": view.deployment.shards.len(), "shards_up": up });
            json_reply(if is_well { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, health.to_string())
        }
    }
}

fn access(request: &Request<Incoming>, shared: &Shared) -> Option<Access> {
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    let bearer = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer ")).map(|(_, token)| token.to_vec());
    let token =
        bearer.or_else(|| rest::query(request.uri()).find(|(name, _)| name == b"_token").map(|(_, token)| token))?;
    let options = &shared.options;
    let full = is_secret(options.token.as_ref(), &token).then_some(Access::Full);
    full.or(is_secret(options.read_token.as_ref(), &token).then_some(Access::Reads))
}
