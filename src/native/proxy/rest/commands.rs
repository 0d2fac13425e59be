//! The commands that a request holds, in its JSON body or in its URL.

use super::scripts;
use crate::native::resp::OwnedCommand;
use hyper::Uri;
use percent_encoding::percent_decode_str;
use serde::de::{DeserializeSeed, Deserializer, Error, SeqAccess, Visitor};
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::fmt;

const MAX_COMMANDS: usize = 100_000;
/// In all of a request's commands, their names included.
const MAX_ARGUMENTS: usize = 1_000_000;
const TOKEN_PARAMETER: &[u8] = b"_token";

type Argument<'a> = Cow<'a, [u8]>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    One,
    Pipeline,
    Transaction,
}

pub(super) struct Batch {
    pub form: Form,
    /// A transaction's stand between `MULTI` and `EXEC`.
    pub commands: Vec<OwnedCommand>,
    arguments: usize,
}

impl Batch {
    pub fn read(uri: &Uri, body: &[u8]) -> Result<Self, String> {
        let path = uri.path().trim_matches('/');
        let form = match path {
            "pipeline" => Form::Pipeline,
            "multi-exec" => Form::Transaction,
            _ => Form::One,
        };
        let mut batch = Self { form, commands: Vec::new(), arguments: 0 };
        if form == Form::One && !path.is_empty() {
            let mut arguments = Vec::from_iter(path.split('/').map(decoded));
            arguments.extend((!body.is_empty()).then_some(body.into()));
            let options = query(uri).filter(|(name, _)| **name != *TOKEN_PARAMETER);
            arguments.extend(options.flat_map(|(name, value)| [name, value]).filter(|word| !word.is_empty()));
            return batch.add(&arguments).map(|()| batch);
        }
        let mut json = serde_json::Deserializer::from_slice(body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body));
        let mut reader = CommandReader { batch: &mut batch, arguments: Vec::new() };
        let read =
            if form == Form::One { json.deserialize_seq(&mut reader) } else { json.deserialize_seq(List(reader)) };
        read.and_then(|()| json.end())
            .map_err(|error| format!("cannot read command {} of the JSON body: {error}", batch.commands.len() + 1))?;
        if batch.commands.is_empty() {
            return Err("the request holds no command".to_owned());
        } else if form == Form::Transaction {
            batch.commands.insert(0, OwnedCommand::new(["MULTI"]));
            batch.commands.push(OwnedCommand::new(["EXEC"]));
        }
        Ok(batch)
    }

    /// About the memory that it takes beside the text of its arguments.
    pub fn overhead(&self) -> usize {
        self.commands.capacity() * size_of::<OwnedCommand>() + 32 * self.arguments
    }

    fn add(&mut self, arguments: &[Argument<'_>]) -> Result<(), String> {
        let command = OwnedCommand::new(arguments);
        let has = |position, word| command.borrow().has(position, word);
        if arguments.is_empty() {
            return Err("the command is empty".to_owned());
        } else if has(0, "MULTI") || has(0, "EXEC") {
            return Err("send a transaction's commands to /multi-exec, with no MULTI or EXEC".to_owned());
        } else if has(0, "SHARDWISE") && has(1, "ID") {
            return Err("over HTTP, give the id in the Shardwise-Id header".to_owned());
        } else if self.commands.len() == MAX_COMMANDS {
            return Err(format!("a request holds at most {MAX_COMMANDS} commands"));
        }
        self.arguments += arguments.len();
        self.commands.push(scripts::for_redis(command.borrow()).unwrap_or(command));
        Ok(())
    }
}

fn decoded(text: &str) -> Argument<'_> {
    percent_decode_str(text).into()
}

/// A plus stays a plus, since tokens and scores have them.
fn query(uri: &Uri) -> impl Iterator<Item = (Argument<'_>, Argument<'_>)> {
    let pairs = uri.query().unwrap_or_default().split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(name, value)| (decoded(name), decoded(value)))
}

pub(in super::super) fn token_in(uri: &Uri) -> Option<Cow<'_, [u8]>> {
    query(uri).find(|(name, _)| **name == *TOKEN_PARAMETER).map(|(_, token)| token)
}

/// Adds each command as it is read, so that a body which passes a limit is never in memory as values.
struct CommandReader<'a, 'json> {
    batch: &'a mut Batch,
    arguments: Vec<Argument<'json>>,
}

impl<'json> Visitor<'json> for &mut CommandReader<'_, 'json> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(r#"an array such as ["GET", "key"]"#)
    }

    fn visit_seq<A: SeqAccess<'json>>(self, mut values: A) -> Result<(), A::Error> {
        self.arguments.clear();
        while let Some(value) = values.next_element()? {
            if self.batch.arguments + self.arguments.len() == MAX_ARGUMENTS {
                return Err(Error::custom(format_args!("a request holds at most {MAX_ARGUMENTS} arguments")));
            }
            self.arguments.push(argument(value).map_err(Error::custom)?);
        }
        self.batch.add(&self.arguments).map_err(Error::custom)
    }
}

impl<'json> DeserializeSeed<'json> for &mut CommandReader<'_, 'json> {
    type Value = ();

    fn deserialize<D: Deserializer<'json>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_seq(self)
    }
}

struct List<'a, 'json>(CommandReader<'a, 'json>);

impl<'json> Visitor<'json> for List<'_, 'json> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array of commands")
    }

    fn visit_seq<A: SeqAccess<'json>>(mut self, mut commands: A) -> Result<(), A::Error> {
        while commands.next_element_seed(&mut self.0)?.is_some() {}
        Ok(())
    }
}

/// A number keeps the digits that it was written with. A null is what JavaScript makes of a missing value.
fn argument(value: &RawValue) -> Result<Argument<'_>, String> {
    match value.get().as_bytes() {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => Ok(inner.into()),
        [b'"', ..] => {
            let text = serde_json::Deserializer::from_str(value.get()).deserialize_bytes(Escaped);
            text.map(Cow::Owned).map_err(|error| error.to_string())
        }
        [b'[' | b'{' | b'n', ..] => Err("an argument must be a string, a number or a boolean".to_owned()),
        other => Ok(other.into()),
    }
}

/// A string in which half of a surrogate pair, as `slice` leaves in JavaScript, becomes U+FFFD, as it does in any client.
struct Escaped;

impl Visitor<'_> for Escaped {
    type Value = Vec<u8>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, given: &[u8]) -> Result<Vec<u8>, E> {
        let mut text = given.to_vec();
        for at in memchr::memchr_iter(0xED, given).filter(|at| given[at + 1] >= 0xA0) {
            text[at..at + 3].copy_from_slice("\u{FFFD}".as_bytes());
        }
        Ok(text)
    }
}
