//! Paths and methods, and the answer to each.

use crate::batch::{self, Batch};
use crate::failure::{Code, Failure};
use crate::isolate::Isolate;
use crate::query;
use crate::reply::Reply;
use crate::routes::{Role, Routes};
use serde::Serialize;
use std::rc::Rc;
use wasm_bindgen::JsValue;
use worker::web_sys::Request;

const EXPOSED_HEADERS: &str = "shardwise-fingerprint, shardwise-epoch, shardwise-problem";

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Route,
    RouteBatch,
    Topology,
    Health,
    Preflight,
}

#[derive(Serialize)]
struct Health<'state> {
    status: &'static str,
    fingerprint: Option<&'state str>,
    access: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<&'static str>,
}

#[derive(Serialize)]
struct Described<'state> {
    #[serde(flatten)]
    summary: shardwise::Summary<'state>,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
}

/// One request.
pub struct Call {
    request: Request,
    url: String,
    pub isolate: Rc<Isolate>,
}

impl Call {
    pub fn new(request: Request, isolate: Rc<Isolate>) -> Self {
        Self { url: request.url(), request, isolate }
    }

    fn path_and_query(&self) -> (&str, &str) {
        let slashes = self.url.bytes().enumerate().filter(|&(_, byte)| byte == b'/');
        let target = &self.url[slashes.map(|(position, _)| position).nth(2).unwrap_or(self.url.len())..];
        target.split_once('?').unwrap_or((target, ""))
    }

    /// What the request asks for, if it may.
    pub fn admit(&self) -> Result<Operation, Failure> {
        let ((path, _), method) = (self.path_and_query(), self.request.method());
        // A browser sends its preflight without the token.
        if path.starts_with("/v1/") && method != "OPTIONS" {
            self.isolate.access.check(&self.request)?;
        }
        match (path, method.as_str()) {
            ("/v1/route", "GET" | "HEAD") => Ok(Operation::Route),
            ("/v1/route", "POST") => Ok(Operation::RouteBatch),
            ("/v1/topology", "GET" | "HEAD") => Ok(Operation::Topology),
            ("/healthz", "GET" | "HEAD") => Ok(Operation::Health),
            ("/v1/route" | "/v1/topology" | "/healthz", "OPTIONS") => Ok(Operation::Preflight),
            ("/v1/route" | "/v1/topology" | "/healthz", _) => {
                Err(Failure::new(Code::MethodNotAllowed, &format!("{path} takes {}", self.methods())))
            }
            _ => Err(Failure::new(Code::NotFound, "the paths are /v1/route, /v1/topology and /healthz")),
        }
    }

    fn methods(&self) -> &'static str {
        if self.path_and_query().0 == "/v1/route" { "GET, HEAD, POST, OPTIONS" } else { "GET, HEAD, OPTIONS" }
    }

    pub async fn fetch_and_answer(&self, operation: Operation) -> Result<Reply, Failure> {
        let body = if operation == Operation::RouteBatch { batch::read(&self.request).await? } else { Vec::new() };
        if !self.isolate.source.is_ready() {
            self.isolate.source.read().await;
        }
        self.answer(operation, &body)
    }

    pub fn answer(&self, operation: Operation, body: &[u8]) -> Result<Reply, Failure> {
        let (_, query) = self.path_and_query();
        match operation {
            Operation::Route => self.routes()?.one(&query::id(query)?, query::role(query)?),
            Operation::RouteBatch => {
                let (routes, batch) = (self.routes()?, Batch::parse(body)?);
                let role = match (query::role(query)?, &batch.role) {
                    (role, None) => role,
                    (None, Some(word)) => Some(Role::parse(word)?),
                    _ => return Err(Failure::new(Code::BadRole, "the role is in both the query and the body")),
                };
                routes.many(batch.ids(), role)
            }
            Operation::Topology => {
                let problem = self.isolate.source.fault().map(|fault| fault.full);
                Ok(Reply::json(200, &Described { summary: self.routes()?.topology.summary(), problem }))
            }
            Operation::Health => Ok(self.health()),
            Operation::Preflight => Ok(Reply { status: 204, body: Vec::new() }),
        }
    }

    fn routes(&self) -> Result<Rc<Routes>, Failure> {
        let source = &self.isolate.source;
        let cause = || source.fault().map(|fault| fault.full).unwrap_or_default();
        source.routes().ok_or_else(|| Failure::new(Code::NoTopology, &cause()))
    }

    fn health(&self) -> Reply {
        let (routes, problem) = (self.isolate.source.routes(), self.isolate.source.fault().map(|fault| fault.brief));
        let (code, status) = match (&routes, problem) {
            (Some(_), None) => (200, "ok"),
            (Some(_), Some(_)) => (200, "degraded"),
            (None, _) => (503, "unavailable"),
        };
        let fingerprint = routes.as_ref().map(|routes| routes.fingerprint.as_str());
        Reply::json(code, &Health { status, fingerprint, access: self.isolate.access.name(), problem })
    }

    /// The `Response` for an outcome.
    pub fn reply(&self, outcome: Result<Reply, Failure>) -> JsValue {
        let reply = outcome.unwrap_or_else(|failure| Reply::json(failure.status(), &failure));
        let mut extra = match reply.status {
            401 => vec![("www-authenticate", "Bearer")],
            204 | 405 => vec![("allow", self.methods())],
            _ => Vec::new(),
        };
        extra.extend(self.isolate.source.fault().map(|fault| ("shardwise-problem", fault.brief)));
        let origin = self.isolate.access.allowed_origin(&self.request);
        if let Some(origin) = &origin {
            extra.push(("access-control-allow-origin", origin));
            extra.push(("access-control-expose-headers", EXPOSED_HEADERS));
            extra.push(("vary", "origin"));
            if reply.status == 204 {
                extra.push(("access-control-allow-methods", self.methods()));
                extra.push(("access-control-allow-headers", "authorization, content-type"));
                extra.push(("access-control-max-age", "3600"));
            }
        }
        let routes = self.isolate.source.routes();
        reply.response(routes.as_ref().map(|routes| &routes.stamp), &extra)
    }
}
