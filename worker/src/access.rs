//! Who may call `/v1/*`, and from which web pages.

use crate::bindings::Bindings;
use crate::failure::{Code, Failure};
use subtle::ConstantTimeEq;
use worker::web_sys::Request;

pub struct Access {
    gate: Gate,
    origins: Vec<String>,
}

enum Gate {
    Token(String),
    Public,
    Closed,
}

impl Access {
    pub fn new(env: &Bindings) -> Self {
        let gate = match env.secret("API_TOKEN") {
            Some(token) => Gate::Token(token),
            None if env.text("PUBLIC_ACCESS").is_some_and(|flag| flag.eq_ignore_ascii_case("true")) => Gate::Public,
            None => Gate::Closed,
        };
        let origins = env.text("CORS_ORIGINS").unwrap_or_default();
        let origins: Vec<&str> = serde_json::from_str(&origins).unwrap_or_else(|_| origins.split(',').collect());
        let origins = origins.iter().map(|origin| origin.trim().trim_end_matches('/').to_ascii_lowercase());
        Self { gate, origins: origins.filter(|origin| !origin.is_empty()).collect() }
    }

    /// The word for it in `/healthz`.
    pub fn name(&self) -> &'static str {
        match self.gate {
            Gate::Token(_) => "token",
            Gate::Public => "public",
            Gate::Closed => "closed",
        }
    }

    pub fn check(&self, request: &Request) -> Result<(), Failure> {
        let token = match &self.gate {
            Gate::Token(token) => token,
            Gate::Public => return Ok(()),
            Gate::Closed => {
                let message = "the API is closed until it has a token; run `wrangler secret put API_TOKEN`, or for \
                               `wrangler dev` put API_TOKEN in .dev.vars";
                return Err(Failure::new(Code::NoToken, message));
            }
        };
        let header = header(request, "authorization").unwrap_or_default();
        match header.split_at_checked(7).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer ")) {
            Some((_, given)) if given.as_bytes().trim_ascii_start().ct_eq(token.as_bytes()).into() => Ok(()),
            Some(_) => Err(Failure::new(Code::Unauthorized, "the token is wrong")),
            None => Err(Failure::new(Code::Unauthorized, "send the header `Authorization: Bearer TOKEN`")),
        }
    }

    /// The request's origin, if pages there may read the reply.
    pub fn allowed_origin(&self, request: &Request) -> Option<String> {
        if self.origins.is_empty() {
            return None;
        }
        header(request, "origin").filter(|origin| self.origins.iter().any(|known| known == "*" || known == origin))
    }
}

pub fn header(request: &Request, name: &str) -> Option<String> {
    request.headers().get(name).ok().flatten()
}
