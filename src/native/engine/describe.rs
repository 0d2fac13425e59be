//! A command together with what is known of it. The server is asked about one that the table lacks.

use super::{Engine, Target};
use crate::native::commands::{Keys, Positions, Spec, upper_case_name};
use crate::native::net::parse;
use crate::native::resp::write::Commands;
use crate::native::resp::{Command, Protocol};
use crate::native::{Error, Result};
use std::sync::Arc;

pub(crate) struct Call<'a> {
    pub command: Command<'a>,
    pub spec: Spec,
    /// Where the server has found the keys, if it has been asked.
    found_keys: Option<Positions>,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn new(command: Command<'a>) -> Self {
        Self { command, spec: Spec::of(command), found_keys: None }
    }

    #[inline]
    pub fn is_described(&self) -> bool {
        self.spec.keys != Keys::Unknown || self.found_keys.is_some()
    }

    /// Whether the table has it, so that more is known than the server can say.
    pub fn is_listed(&self) -> bool {
        Spec::of(self.command).keys != Keys::Unknown
    }

    pub fn is_read(&self) -> bool {
        self.spec.is_read(self.command)
    }

    pub fn key_positions(&self) -> Positions {
        self.found_keys.clone().unwrap_or_else(|| self.spec.keys.positions(self.command))
    }
}

impl Engine {
    /// Like [`Call::new`], with what the servers have already said of a command that the table lacks.
    #[inline]
    pub fn call<'a>(&self, command: Command<'a>) -> Call<'a> {
        let mut call = Call::new(command);
        if call.spec.keys == Keys::Unknown {
            call.spec = self.known_spec(command).unwrap_or(call.spec);
        }
        call
    }

    fn known_spec(&self, command: Command<'_>) -> Option<Spec> {
        self.specs.read().get(upper_case_name(command, &mut [0; 64])).copied()
    }

    /// Learns what a command does and where its keys are. It fails with `Config` if the servers will not say.
    pub async fn describe(self: &Arc<Self>, call: &mut Call<'_>) -> Result<()> {
        if call.is_described() {
            return Ok(());
        }
        let (command, name) = (call.command, call.command.word(0));
        call.spec = match self.known_spec(command) {
            Some(spec) => spec,
            None => match self.ask_spec(&name).await? {
                Some(spec) => *self.specs.write().entry(name.into_bytes()).or_insert(spec),
                // No server knows it, so it cannot have any.
                None => Spec { keys: Keys::None, ..Spec::UNKNOWN },
            },
        };
        if call.spec.keys == Keys::Unknown {
            let mut question = Commands::default();
            question.add_with(&[b"COMMAND", b"GETKEYS"], command.arguments());
            // An error is how Redis says that there are none.
            let keys: Vec<Vec<u8>> = parse(&self.ask(&question).await?).unwrap_or_default();
            // Keys nearly always come in the order of the arguments, so each search goes on from the last find.
            let mut from = 1;
            let position = |key: &Vec<u8>| {
                let found = (from..command.len()).chain(1..from).find(|&position| command.argument(position) == key)?;
                from = found + 1;
                Some(found)
            };
            call.found_keys = Some(keys.iter().filter_map(position).collect());
        }
        Ok(())
    }

    /// Whether a command has a number of arguments that Redis would queue. `None` until [`Self::learn_arity`].
    #[cfg(feature = "proxy")]
    pub fn fits_arity(&self, command: Command<'_>) -> Option<bool> {
        let (arity, length) = (*self.arities.read().get(upper_case_name(command, &mut [0; 64]))?, command.len() as i64);
        Some(if arity > 0 { length == arity } else { length >= -arity })
    }

    /// For a command that the table or the servers know, so that the list stays short.
    #[cfg(feature = "proxy")]
    pub async fn learn_arity(self: &Arc<Self>, target: &Target, command: Command<'_>) -> Result<()> {
        let name = upper_case_name(command, &mut [0; 64]).to_vec();
        let reply = self.run(target, Protocol::Resp2, &Commands::of(&[b"COMMAND", b"INFO", &name])).await?.remove(0);
        if reply.starts_with(b"-BUSY") {
            return Ok(());
        }
        let mut reader = crate::native::resp::Reader(&reply);
        let arity = match (reader.count(), reader.count(), reader.text(), reader.item()) {
            (1, 2.., _, crate::native::resp::Item::Integer(arity)) => arity,
            _ => 0,
        };
        self.arities.write().insert(name, arity);
        Ok(())
    }

    async fn ask_spec(self: &Arc<Self>, name: &str) -> Result<Option<Spec>> {
        let reply = self.ask(&Commands::of(&[b"COMMAND", b"INFO", name.as_bytes()])).await?;
        let unanswered = |error| {
            Error::Config(format!("the servers do not allow COMMAND, so they cannot say what {name} does: {error}"))
        };
        parse::<()>(&reply).map_err(unanswered)?;
        Ok(Spec::reported(&reply))
    }

    async fn ask(self: &Arc<Self>, question: &Commands) -> Result<bytes::Bytes> {
        self.run(&Target::Anywhere, Protocol::Resp2, question)
            .await
            .map(|mut frames| frames.remove(0))
            .map_err(Error::before_sending)
    }
}
