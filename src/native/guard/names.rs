//! What clients call their connections. This is how a migration sees who has heard of a cut-over.
//!
//! A name is `shardwise/CLIENT/LINK`, which the link's shared connection may follow with an answer.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

const PREFIX: &str = "shardwise/";
/// Redis takes no space in a name.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// What a client says to a record that asks for an answer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Answer {
    /// It acts on the record with this revision, and nothing that it sent before is still in flight.
    Seen(String),
    /// It cannot reach a target for now, for this reason.
    Unready(String),
    /// The cut-over would lose sight of a key, for this reason.
    Objects(String),
}

pub(crate) struct Name<'a> {
    pub client: &'a str,
    pub link: &'a str,
    pub answer: Option<Answer>,
}

impl<'a> Name<'a> {
    /// `None` for the name of any other program.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut parts = text.strip_prefix(PREFIX)?.splitn(4, '/');
        let (client, link) = (parts.next()?, parts.next()?);
        let answer = parts.next().zip(parts.next()).and_then(|(kind, text)| {
            let text = percent_decode_str(text).decode_utf8_lossy().replace(char::is_control, " ");
            match kind {
                "seen" => Some(Answer::Seen(text)),
                "unready" => Some(Answer::Unready(text)),
                "objects" => Some(Answer::Objects(text)),
                _ => None,
            }
        });
        Some(Self { client, link, answer })
    }

    /// Whether 0.1.0 gives this name to a client's connection.
    pub fn is_of_first_release(text: &str) -> bool {
        text == "shardwise" || text.starts_with("shardwise:") || text.starts_with("shardwise-may-not-run")
    }
}

impl std::fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{PREFIX}{}/{}", self.client, self.link)?;
        let (kind, text) = match &self.answer {
            None => return Ok(()),
            Some(Answer::Seen(revision)) => ("seen", revision),
            Some(Answer::Unready(cause)) => ("unready", cause),
            Some(Answer::Objects(cause)) => ("objects", cause),
        };
        write!(f, "/{kind}/{}", utf8_percent_encode(text, ESCAPED))
    }
}
