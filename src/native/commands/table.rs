//! The server's own account of its commands: which write, and where their keys are.

use super::{arguments, name};
use crate::native::net::{Connection, parse};
use crate::native::{Error, Result};
use redis::{Cmd, Value};
use std::collections::HashMap;
use std::sync::Mutex;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Spec {
    pub is_read_only: bool,
    pub is_write: bool,
    /// The first key's position, the last one's (from the end, if negative) and the step, unless they vary.
    fixed_keys: Option<(usize, isize, usize)>,
}

/// Asks about each command once.
#[derive(Default)]
pub(crate) struct CommandTable(Mutex<HashMap<String, Spec>>);

impl CommandTable {
    pub async fn spec(&self, connection: &Connection, command: &Cmd) -> Result<Spec> {
        let name = name(command);
        if let Some(spec) = self.0.lock().expect("no holder panics").get(&name) {
            return Ok(*spec);
        }
        let reply = connection.query(redis::cmd("COMMAND").arg("INFO").arg(&name)).await.map_err(|error| match error {
            Error::Redis(error) => Error::Config(format!("cannot ask {} what {name} does: {error}", connection.server)),
            other => other.before_sending(),
        });
        let (Some(mut fields),): (Option<Vec<Value>>,) = reply? else { return Ok(Spec::default()) };
        fields.truncate(6);
        let (_, _, flags, first, last, step): (Value, Value, Vec<String>, usize, isize, usize) =
            parse(Value::Array(fields))?;
        let has = |flag: &str| flags.iter().any(|given| given == flag);
        let fixed_keys = (first > 0 && step > 0 && !has("movablekeys")).then_some((first, last, step));
        let spec = Spec { is_read_only: has("readonly"), is_write: has("write"), fixed_keys };
        self.0.lock().expect("no holder panics").insert(name, spec);
        Ok(spec)
    }

    /// The positions of a command's keys among its arguments, where the name is at 0.
    pub async fn key_positions(&self, connection: &Connection, command: &Cmd) -> Result<Vec<usize>> {
        let arguments: Vec<&[u8]> = arguments(command).collect();
        if let Some((first, last, step)) = self.spec(connection, command).await?.fixed_keys {
            let last = usize::try_from(last).unwrap_or(arguments.len().saturating_add_signed(last));
            return Ok((first..arguments.len().min(last + 1)).step_by(step).collect());
        }
        let keys: Vec<Vec<u8>> = match connection.query(redis::cmd("COMMAND").arg("GETKEYS").arg(&arguments)).await {
            // That is how Redis says that there are none.
            Err(error) if error.is_reply("ERR") => Vec::new(),
            reply => reply.map_err(Error::before_sending)?,
        };
        // Keys nearly always come in the order of the arguments, so each search goes on from the last find.
        let mut from = 1;
        let position = |key: &Vec<u8>| {
            let found = (from..arguments.len()).chain(1..from).find(|&position| arguments[position] == key)?;
            from = found + 1;
            Some(found)
        };
        Ok(keys.iter().filter_map(position).collect())
    }
}
