//! `CLIENT TRACKING` and its kin: one caller's part in client-side caching.

use super::caller::{Access, Caller, Next, effect_of};
use super::fanout::WriteReports;
use super::frames::{bulk, integer};
use super::refusals::invalid;
use crate::native::Result;
use crate::native::engine::{Call, Effect, Stall, View};
use crate::native::resp::{Command, Protocol, write};
use std::sync::Arc;
use std::time::Instant;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Mode {
    /// Every key that it reads.
    #[default]
    All,
    OptIn,
    OptOut,
    Broadcast,
}

#[derive(Default)]
struct Settings {
    mode: Mode,
    redirect: Option<u64>,
    prefixes: Vec<Vec<u8>>,
    /// Only reported. The servers do not say who has written a key, and one invalidation too many does no harm.
    no_loop: bool,
}

pub(super) struct Tracking {
    settings: Settings,
    reports: Arc<WriteReports>,
    /// The position of the command that `CLIENT CACHING` is about.
    chosen: Option<u64>,
    /// What the open transaction will read.
    queued_keys: Vec<Vec<u8>>,
}

impl Settings {
    /// `None` for `OFF`.
    fn parse(command: Command<'_>) -> Result<Option<Self>> {
        let (mut settings, mut at) = (Self::default(), 3);
        while at < command.len() {
            let (option, value) = (command.word(at), Some(at + 1).filter(|&value| value < command.len()));
            let mut mode = settings.mode;
            match (option.as_str(), value) {
                ("BCAST", _) => mode = Mode::Broadcast,
                ("OPTIN", _) => mode = Mode::OptIn,
                ("OPTOUT", _) => mode = Mode::OptOut,
                ("NOLOOP", _) => settings.no_loop = true,
                ("PREFIX", Some(value)) => settings.prefixes.push(command.argument(value).to_vec()),
                ("REDIRECT", Some(value)) if settings.redirect.is_none() => {
                    let id = command.number(value).ok_or_else(|| invalid("value is not an integer or out of range"))?;
                    settings.redirect = Some(id);
                }
                _ => return Err(invalid("syntax error")),
            }
            if ![Mode::All, mode].contains(&std::mem::replace(&mut settings.mode, mode)) {
                return Err(invalid("BCAST, OPTIN and OPTOUT are not compatible with each other"));
            }
            at += 1 + usize::from(option == "PREFIX" || option == "REDIRECT");
        }
        match command.word(2).as_str() {
            "OFF" => Ok(None),
            "ON" if settings.mode != Mode::Broadcast && !settings.prefixes.is_empty() => {
                Err(invalid("PREFIX option requires BCAST mode to be enabled"))
            }
            "ON" => Ok(Some(settings)),
            _ => Err(invalid("syntax error")),
        }
    }

    /// Turning it on again adds prefixes, and keeps the mode.
    fn follow(&mut self, earlier: Option<&Self>) -> Result<()> {
        if earlier.is_some_and(|earlier| earlier.mode != self.mode) {
            return Err(invalid("You can't switch the mode of tracking before disabling it for this client"));
        }
        let mut all = earlier.map(|earlier| earlier.prefixes.clone()).unwrap_or_default();
        for prefix in std::mem::take(&mut self.prefixes) {
            if let Some(other) = all.iter().find(|other| other.starts_with(&prefix) || prefix.starts_with(other)) {
                let (prefix, other) = (prefix.escape_ascii(), other.escape_ascii());
                return Err(invalid(&format!("Prefix '{prefix}' overlaps with prefix '{other}' of the same client")));
            }
            all.push(prefix);
        }
        all.extend((self.mode == Mode::Broadcast && all.is_empty()).then(Vec::new));
        all.sort();
        self.prefixes = all;
        Ok(())
    }
}

impl Caller {
    pub async fn set_tracking(&mut self, command: Command<'_>) -> Result<()> {
        let Some(mut settings) = Settings::parse(command)? else {
            self.stop_tracking();
            return Ok(());
        };
        settings.follow(self.tracking.as_ref().map(|tracking| &tracking.settings))?;
        self.mailbox();
        if self.access != Access::Full {
            return Err(invalid(
                "a replica's reply may be older than an invalidation, so cache through the write port",
            ));
        } else if settings.redirect.is_some_and(|id| !self.shared.tracker.has_mailbox(id)) {
            return Err(invalid("The client ID you want redirect to does not exist; it must be of the same proxy"));
        }
        let reports = self.shared.fanout().write_reports();
        reports.confirmation.clone().await?;
        let prefixes = (settings.mode == Mode::Broadcast).then(|| settings.prefixes.clone());
        self.shared.tracker.start(self.id, settings.redirect, prefixes);
        self.tracking = Some(Box::new(Tracking { settings, reports, chosen: None, queued_keys: Vec::new() }));
        Ok(())
    }

    pub fn stop_tracking(&mut self) {
        if self.tracking.take().is_some() {
            self.shared.tracker.stop(self.id);
        }
    }

    pub fn set_caching(&mut self, command: Command<'_>) -> Result<()> {
        let next = self.next_position() + 1;
        let wanted = match command.word(2).as_str() {
            "YES" => Mode::OptIn,
            "NO" => Mode::OptOut,
            _ => return Err(invalid("syntax error")),
        };
        let tracking = self.tracking.as_mut().filter(|tracking| tracking.settings.mode == wanted);
        let refusal = || invalid("CLIENT CACHING YES needs tracking in OPTIN mode, and NO needs it in OPTOUT mode");
        tracking.ok_or_else(refusal)?.chosen = Some(next);
        Ok(())
    }

    pub fn redirect(&self) -> Vec<u8> {
        integer(self.tracking.as_ref().map_or(-1, |tracking| tracking.settings.redirect.unwrap_or(0) as i64))
    }

    pub fn tracking_info(&self) -> Vec<u8> {
        let (none, tracking) = (Settings::default(), self.tracking.as_ref());
        let Settings { mode, redirect, prefixes, no_loop } = tracking.map_or(&none, |tracking| &tracking.settings);
        let is_chosen = tracking.is_some_and(|tracking| tracking.chosen == Some(self.next_position()));
        let flags = [
            (if tracking.is_some() { "on" } else { "off" }, true),
            ("bcast", *mode == Mode::Broadcast),
            ("optin", *mode == Mode::OptIn),
            ("optout", *mode == Mode::OptOut),
            (if *mode == Mode::OptIn { "caching-yes" } else { "caching-no" }, is_chosen),
            ("noloop", *no_loop),
            ("broken_redirect", redirect.is_some_and(|id| !self.shared.tracker.has_mailbox(id))),
        ];
        let flags = Vec::from_iter(flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| bulk(flag.as_bytes())));
        let is_3 = self.protocol() == Protocol::Resp3;
        let mut reply = [if is_3 { b"%3\r\n" } else { b"*6\r\n" }, &bulk(b"flags")[..]].concat();
        write::header(&mut reply, if is_3 { b'~' } else { b'*' }, flags.len());
        reply.extend([flags.concat(), bulk(b"redirect"), self.redirect(), bulk(b"prefixes")].concat());
        write::strings(&mut reply, &Vec::from_iter(prefixes.iter().map(Vec::as_slice)));
        reply
    }

    /// Starts a command while any caller caches, and tells the tracker what it reads or writes.
    pub fn start_tracked(&mut self, view: &Arc<View>, call: &Call<'_>, started: Instant) -> Result<Next, Stall> {
        let (command, position, was_queuing) = (call.command, self.next_position(), self.transaction.is_some());
        let may_read = effect_of(call) == Effect::None || call.spec.is_script() || !call.is_described();
        // Until the servers have said where a command's keys are, any argument may be one.
        let positions = if call.is_described() { call.key_positions() } else { (1..command.len()).collect() };
        let keys = || positions.iter().map(|&position| command.argument(position));
        let is_exec = was_queuing && command.has(0, "EXEC");
        if let Some(tracking) = &self.tracking {
            let queued = tracking.queued_keys.iter().map(Vec::as_slice).filter(|_| is_exec);
            // A read must not run on a server whose writes the proxy would not hear of.
            let read = keys().filter(|_| may_read).map(|key| view.aim_key(&self.home, key));
            for target in read.chain(queued.map(|key| view.aim_key(&self.home, key))).flatten() {
                self.shared.fanout().listener.require_fed(view, &target, self.protocol(), tracking.reports.serial)?;
            }
        }
        let next = self.dispatch(view, call, started)?;
        let replies = match next {
            Next::Nothing => self.next_position(),
            Next::Slow => position + 1,
            _ => return Ok(next),
        };
        if !may_read && !command.has(0, "WATCH") {
            self.shared.tracker.note_write(self.id, replies, keys());
        }
        let Some(tracking) = &mut self.tracking else { return Ok(next) };
        let is_chosen = tracking.chosen == Some(position);
        let is_cached = may_read && is_chosen == (tracking.settings.mode == Mode::OptIn);
        if self.transaction.is_some() && !is_exec {
            // The choice holds for a whole transaction.
            tracking.chosen = is_chosen.then_some(replies);
            tracking.queued_keys.truncate(if was_queuing { usize::MAX } else { 0 });
            tracking.queued_keys.extend(keys().filter(|_| is_cached).map(<[u8]>::to_vec));
        } else if is_exec {
            let queued = std::mem::take(&mut tracking.queued_keys);
            self.shared.tracker.note_read(self.id, replies, queued.iter().map(Vec::as_slice));
        } else if is_cached {
            self.shared.tracker.note_read(self.id, replies, keys());
        }
        Ok(next)
    }
}
