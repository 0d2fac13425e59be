//! Why a request gets no route, and why a topology is not served.

use serde::Serialize;

/// The `code` of an error reply, which callers may rely on.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    BadId,
    BadRole,
    BadBody,
    Unauthorized,
    NotFound,
    MethodNotAllowed,
    TooLarge,
    NoToken,
    NoTopology,
}

/// The body of an error reply.
#[derive(Serialize)]
pub struct Failure {
    pub code: Code,
    pub error: String,
}

impl Failure {
    pub fn new(code: Code, message: &str) -> Self {
        Self { code, error: message.to_owned() }
    }

    pub fn status(&self) -> u16 {
        match self.code {
            Code::BadId | Code::BadRole | Code::BadBody => 400,
            Code::Unauthorized => 401,
            Code::NotFound => 404,
            Code::MethodNotAllowed => 405,
            Code::TooLarge => 413,
            Code::NoToken | Code::NoTopology => 503,
        }
    }
}

/// Why the latest topology is not the one being served.
#[derive(Clone)]
pub struct Fault {
    /// Names no server, so anyone may read it.
    pub brief: &'static str,
    /// The same, with the details.
    pub full: String,
}

impl Fault {
    pub fn new(brief: &'static str, detail: &str) -> Self {
        Self { brief, full: format!("{brief}: {detail}") }
    }
}
