//! Runs the real discovery, verdict, lineage, planner and transitions through every order of a few faults, with two clients
//! and two operators who change a shard's primary. Sentinels, the copy and the trim are left to the tests on real servers.
//!
//! `MODEL_BOUNDS=2,2` sets the most faults and commands in one history. `--nocapture` shows the number of states.

mod servers;

use super::adopt::adopted_layout;
use super::planner::{self, Obstacle, Step, Succession};
use crate::native::guard::deployment::Deployment;
use crate::native::guard::discovery::Discovery;
use crate::native::guard::layout::{Layout, Place};
use crate::native::guard::record::{Own, Record};
use crate::native::guard::verdict::{self, Deposed, Verdict, Witnessed};
use crate::native::guard::{Listing, transition};
use servers::{Data, Fleet, Known, Role, Server, Stored, WITNESS, address, server_of};
use stateright::{Checker, HasDiscoveries, Model, Property};

const NO_LOSS: &str = "no acknowledged write is lost, unless Redis would have lost it or the operator has agreed";
const ONE_LAYOUT: &str = "no server is given a second layout of one epoch, or an older one";

/// What a run can do without, to show that it is needed.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Safeguard {
    Lock,
    ClientsNeverPromote,
    FileEpoch,
    StateFolder,
    Lineage,
    Fence,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Action {
    CutOff(usize),
    Heal(usize),
    Restart(usize),
    RestoreFirstBackup(usize),
    Flush(usize),
    PromoteByHand(usize),
    /// Client 0 keeps the first file. Client 1 takes the operators' file as it is now.
    RestartClient(usize),
    Reconcile(usize),
    Write(usize),
    /// An operator names this server in the file, and the command plans and takes the lock.
    Plan(usize, usize),
    Commit(usize),
}

/// A topology file: the primary of shard `a`, and the epoch.
type File = (usize, u32);

#[derive(Debug, Clone, PartialEq, Hash)]
struct Client {
    file: File,
    known: Option<Known>,
    /// The highest epoch that it has had in its file or has seen.
    highest_epoch: u32,
}

/// A command between its lock and its commit.
#[derive(Debug, Clone, PartialEq, Hash)]
struct Command {
    file: File,
    live: Known,
    next: Known,
    /// With the number of their starts.
    locked: Vec<(usize, usize)>,
    is_switchover: bool,
    /// Whether the operator has been told that writes may be lost.
    has_agreed: bool,
}

#[derive(Debug, Clone, PartialEq, Hash)]
struct State {
    fleet: Fleet,
    clients: [Client; 2],
    commands: [Option<Command>; 2],
    file: File,
    faults_left: u8,
    commands_left: u8,
    has_written: bool,
    /// The rest is known to the properties alone. This is the last layout that was recorded.
    current: Known,
    /// The writes that its primary must have.
    owed: u8,
    /// Whether a client that knows of the change has reached the replaced primary since that last became a primary.
    has_been_found: bool,
    has_two_layouts: bool,
}

struct ControlPlane {
    without: Option<Safeguard>,
    faults: u8,
    commands: u8,
    /// By primary and epoch.
    files: [Vec<Listing>; 2],
    first: Fleet,
}

impl ControlPlane {
    fn new(without: Option<Safeguard>, faults: u8, commands: u8) -> Self {
        let file = |primary: usize, epoch: u32| {
            let shards = serde_json::json!([
                { "name": "a", "primary": address(primary), "replicas": [address(1 - primary)] },
                { "name": "b", "primary": address(WITNESS) },
            ]);
            let file = serde_json::json!({ "deployment": "0123456789abcdef", "epoch": epoch.max(1), "shards": shards });
            Listing::parse(&file.to_string()).unwrap()
        };
        let files = [0, 1].map(|primary| Vec::from_iter((0..6).map(|epoch| file(primary, epoch))));
        let layout = Deployment::new(Layout::first(&files[0][1], files[0][1].listed().placement()));
        let server = |(index, shard, role): (usize, &str, Role)| {
            let own = Own { shard: shard.to_owned(), run: format!("{index}-0"), ..Own::default() };
            let record = Some(Stored(Record::new(own, layout.clone())));
            let data = Data { writes: 1, record, lock: None, position: (index, 1), fork: None };
            let has_followed = role == Role::Replica;
            Server { disk: data.clone(), data, role, is_reachable: true, starts: 0, has_followed, forks: 0 }
        };
        let first =
            Fleet([(0, "a", Role::Primary), (0, "a", Role::Replica), (WITNESS, "b", Role::Primary)].map(server));
        Self { without, faults, commands, files, first }
    }

    fn has(&self, safeguard: Safeguard) -> bool {
        self.without != Some(safeguard)
    }

    fn listing(&self, (primary, epoch): File) -> &Listing {
        &self.files[primary][epoch as usize]
    }

    fn look(&self, fleet: &Fleet, file: File, known: Option<&Known>) -> Option<(Discovery, Verdict)> {
        let listing = self.listing(file);
        let discovery = fleet.discover(listing, known.map(|known| &known.0)).ok()?;
        let verdict = verdict::judge(&discovery, discovery.deployment.as_ref()?, listing, &Witnessed::new()).ok()?;
        Some((discovery, verdict))
    }

    fn reconcile(&self, state: &mut State, index: usize) -> Option<()> {
        let Client { file, known, .. } = state.clients[index].clone();
        let (discovery, verdict) = self.look(&state.fleet, file, known.as_ref())?;
        let (listing, mut layout) = (self.listing(file), verdict.deployment);
        for primary in verdict.findings.iter().filter_map(|it| Some((&it.shard, it.primary.as_ref().ok()?))) {
            if let (shard, verdict::Primary { record, is_stored: false, is_certain: true, .. }) = primary {
                state.store(server_of(shard), record.clone());
            }
        }
        if self.has(Safeguard::Fence) {
            verdict.deposed.iter().for_each(|deposed| state.depose(deposed));
        }
        let replaced = 1 - state.current.primary();
        let is_probed =
            discovery.probes.iter().any(|probe| server_of(&probe.shard) == replaced && probe.status.is_ok());
        state.has_been_found |= is_probed && layout == state.current.0 && verdict.findings[0].primary.is_ok();
        let listed = &listing.listed().shards()[0];
        let is_promoted = discovery.at(listed).is_some_and(|probe| probe.claim("a").is_some());
        if !self.has(Safeguard::ClientsNeverPromote) && verdict.findings[0].primary.is_err() && is_promoted {
            layout = transition::next(&layout, listing, |it| it.shards[0].succeed(Place::of(listed), it.epoch, true));
            state.current = Known(layout.clone());
        }
        self.learn(&mut state.clients[index], &layout)
    }

    fn learn(&self, client: &mut Client, found: &Deployment) -> Option<()> {
        if client.known.as_ref().is_none_or(|known| found.supersedes(&known.0)) {
            if self.has(Safeguard::FileEpoch) {
                verdict::require_as_new_as_file(found, self.listing(client.file)).ok()?;
            }
            (client.known, client.highest_epoch) = (Some(Known(found.clone())), client.highest_epoch.max(found.epoch));
        }
        Some(())
    }

    fn write(&self, state: &mut State, index: usize) -> Option<()> {
        let server = state.clients[index].known.as_ref()?.primary();
        let Server { data, role: Role::Primary, is_reachable: true, .. } = &state.fleet.0[server] else { return None };
        let record = &data.record.as_ref()?.0;
        self.learn(&mut state.clients[index], &record.deployment)?;
        let Client { known: Some(known), highest_epoch, .. } = &state.clients[index] else { return None };
        if known.primary() != server || !verdict::is_trusted(record, &state.fleet.run(server), &known.0, "a") {
            return None;
        }
        // As on one Redis, a replaced primary takes writes from those who cannot know better, until somebody finds it.
        let is_unavoidable = *highest_epoch < state.current.0.epoch && !state.has_been_found;
        state.owed |= if server == state.current.primary() || !is_unavoidable { 2 } else { 0 };
        state.fleet.write(server, |data| data.writes |= 2);
        state.has_written = true;
        Some(())
    }

    /// The operator runs whichever command the plan calls for, and never `--force`.
    fn plan(&self, state: &mut State, operator: usize, candidate: usize) -> Option<()> {
        let file = (candidate, state.file.1);
        let (listing, (discovery, verdict)) = (self.listing(file), self.look(&state.fleet, file, None)?);
        let live = &verdict.deployment;
        planner::require_whole_picture(&discovery, live, listing).ok()?;
        let successions = planner::successions(&discovery, live, &verdict.findings, listing);
        let Succession { plan, incumbent, .. } = successions.first()?;
        let is_following = state.fleet.0[candidate].role == Role::Replica;
        let (is_switchover, has_agreed) = match plan {
            Ok(Step::Switchover { .. }) => verdict.findings[0].primary.as_ref().ok().map(|_| (true, false))?,
            Ok(Step::Promote(_)) => (false, true),
            Ok(Step::Record | Step::Readdress) => (false, false),
            Err(Obstacle::MayLoseWrites(_)) if !is_following => (false, true),
            Err(Obstacle::IncumbentAhead { .. }) if !self.has(Safeguard::Lineage) => (false, false),
            Err(_) => return None,
        };
        let next = Known(adopted_layout(Some(live), listing, &discovery, &successions, false).ok()?);
        let locked = [(if is_switchover { server_of(&incumbent.shard) } else { candidate }), WITNESS];
        let locked = Vec::from_iter(locked.into_iter().filter(|&server| state.fleet.0[server].is_reachable));
        if is_switchover {
            state.fleet.0[candidate].role = Role::Replica;
        } else if state.fleet.0[candidate].role != Role::Primary {
            state.fleet.make_primary(candidate);
        }
        locked.iter().for_each(|&server| state.fleet.write(server, |data| data.lock = Some(operator)));
        let locked = locked.into_iter().map(|server| (server, state.fleet.0[server].starts)).collect();
        state.commands[operator] =
            Some(Command { file, live: Known(live.clone()), next, locked, is_switchover, has_agreed });
        (state.file, state.commands_left) = (file, state.commands_left - 1);
        Some(())
    }

    /// A command that cannot go on just ends.
    fn commit(&self, state: &mut State, operator: usize, command: &Command) -> Option<()> {
        let (new, old, next) = (command.next.primary(), 1 - command.next.primary(), &command.next.0);
        for &(index, starts) in &command.locked {
            let server = &state.fleet.0[index];
            let is_held = server.data.lock == Some(operator) || !self.has(Safeguard::Lock);
            (is_held && server.is_reachable && server.starts == starts && server.role == Role::Primary).then_some(())?;
        }
        if command.is_switchover {
            state.fleet.is_fed(new).then_some(())?;
            state.fleet.make_primary(new);
            state.fleet.0[old].role = Role::Replica;
        } else if command.live.0.shards[0].unfenced == next.shards[0].unfenced && !command.has_agreed {
            // `adopt` looks at the old primary once more, when that has stopped taking writes.
            let listing = self.listing(command.file);
            let (discovery, verdict) = self.look(&state.fleet, command.file, None)?;
            let successions = planner::successions(&discovery, &command.live.0, &verdict.findings, listing);
            let Succession { plan, incumbent, .. } = successions.first()?;
            (plan.is_ok() || !self.has(Safeguard::Lineage)).then_some(())?;
            if let Some(deposed) = Deposed::new(incumbent, next).filter(|it| !it.status.is_following()) {
                state.depose(&deposed);
            }
        }
        let witness = command.locked.iter().map(|&(server, _)| server).filter(|&server| server == WITNESS);
        for (server, member) in [new].into_iter().chain(witness).zip(&next.shards) {
            let own =
                Own { shard: member.name.clone(), run: state.fleet.run(server), term: member.term, ..Own::default() };
            state.fleet.0[server].data.lock = None;
            state.store(server, Record::new(own, next.clone()));
            state.fleet.0[server].disk = state.fleet.0[server].data.clone();
        }
        state.owed &= if command.has_agreed { state.fleet.0[new].data.writes } else { u8::MAX };
        (state.current, state.file, state.has_been_found) = (command.next.clone(), (new, next.epoch), false);
        Some(())
    }
}

impl State {
    fn store(&mut self, server: usize, record: Record) {
        let stored = self.fleet.0[server].data.record.as_ref();
        if transition::check(stored.map(|stored| &stored.0), &record).is_ok() {
            let new = Stored(record);
            self.has_two_layouts |=
                stored.is_some_and(|old| old.0.epoch() >= new.0.epoch() && old.layout() != new.layout());
            self.fleet.write(server, |data| data.record = Some(new));
        }
    }

    fn depose(&mut self, deposed: &Deposed) {
        let server = server_of(&deposed.shard);
        self.store(server, deposed.record.clone());
        if deposed.can_be_fenced() {
            self.fleet.0[server].role = Role::Fenced;
        }
    }

    /// What a fault takes from the primary, one Redis would have lost too.
    fn suffer(&mut self, server: usize, fault: impl FnOnce(&mut Fleet)) {
        fault(&mut self.fleet);
        self.faults_left -= 1;
        if server == self.current.primary() {
            self.owed &= self.fleet.0[server].data.writes;
        }
    }
}

impl Model for ControlPlane {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let current = self.first.0[0].data.record.as_ref().unwrap().layout();
        let client = Client { file: (0, 1), known: Some(current.clone()), highest_epoch: 1 };
        vec![State {
            fleet: self.first.clone(),
            clients: [client.clone(), client],
            commands: [None, None],
            file: (0, 1),
            faults_left: self.faults,
            commands_left: self.commands,
            has_written: false,
            current,
            owed: 1,
            has_been_found: false,
            has_two_layouts: false,
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        for (index, server) in state.fleet.0.iter().enumerate() {
            actions.extend((!server.is_reachable).then_some(Action::Heal(index)));
            if state.faults_left > 0 {
                actions.extend(server.is_reachable.then_some(Action::CutOff(index)));
                actions.push(Action::Restart(index));
                actions.extend((server.disk != self.first.0[index].disk).then_some(Action::RestoreFirstBackup(index)));
                actions.push(if server.role == Role::Primary {
                    Action::Flush(index)
                } else {
                    Action::PromoteByHand(index)
                });
            }
        }
        for index in 0..2 {
            actions.extend([Action::RestartClient(index), Action::Reconcile(index)]);
            actions.extend((!state.has_written).then_some(Action::Write(index)));
            actions.extend(state.commands[index].as_ref().map(|_| Action::Commit(index)));
        }
        let idle = state.commands.iter().position(Option::is_none).filter(|_| state.commands_left > 0);
        actions.extend(idle.iter().flat_map(|&operator| [Action::Plan(operator, 0), Action::Plan(operator, 1)]));
    }

    fn next_state(&self, before: &State, action: Action) -> Option<State> {
        let mut state = before.clone();
        match action {
            Action::CutOff(server) => state.suffer(server, |fleet| fleet.0[server].is_reachable = false),
            Action::Heal(server) => {
                state.fleet.0[server].is_reachable = true;
                state.fleet.replicate();
            }
            Action::Restart(server) | Action::RestoreFirstBackup(server) => {
                let fleet = if action == Action::Restart(server) { &before.fleet } else { &self.first };
                state.suffer(server, |it| it.restart(server, fleet.0[server].disk.clone()));
                state.has_been_found &= server != 1 - state.current.primary();
            }
            Action::Flush(server) => state.suffer(server, |fleet| {
                fleet.write(server, |data| (data.writes, data.record, data.lock) = (0, None, None))
            }),
            Action::PromoteByHand(server) => {
                state.suffer(server, |fleet| fleet.make_primary(server));
                state.has_been_found = false;
            }
            Action::RestartClient(index) => {
                let client = &mut state.clients[index];
                client.file = if index == 0 { client.file } else { state.file };
                client.highest_epoch = client.highest_epoch.max(client.file.1);
                let is_recalled = |known: &Known| {
                    let is_new_enough = verdict::require_as_new_as_file(&known.0, self.listing(client.file)).is_ok();
                    self.has(Safeguard::StateFolder) && (is_new_enough || !self.has(Safeguard::FileEpoch))
                };
                client.known = client.known.clone().filter(is_recalled);
            }
            Action::Reconcile(index) => _ = self.reconcile(&mut state, index),
            Action::Write(index) => self.write(&mut state, index)?,
            Action::Plan(operator, candidate) => self.plan(&mut state, operator, candidate)?,
            Action::Commit(operator) => {
                let command = state.commands[operator].take()?;
                self.commit(&mut state, operator, &command);
            }
        }
        (state != *before).then_some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(NO_LOSS, |_, state: &State| {
                state.owed & !state.fleet.0[state.current.primary()].data.writes == 0
            }),
            Property::always(ONE_LAYOUT, |_, state: &State| !state.has_two_layouts),
            Property::sometimes("a client writes on a new primary", |_, state: &State| {
                state.current.primary() == 1 && state.owed & 2 > 0 && state.fleet.0[0].data.writes & 2 == 0
            }),
            Property::sometimes("a replaced primary is fenced", |_, state: &State| {
                state.fleet.0[0].role == Role::Fenced
            }),
        ]
    }
}

fn check(without: Option<Safeguard>, faults: u8, commands: u8) -> impl Checker<ControlPlane> {
    let checker = ControlPlane::new(without, faults, commands).checker();
    checker.threads(2).finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join()
}

#[test]
fn no_order_of_faults_and_commands_loses_a_write() {
    for bounds in std::env::var("MODEL_BOUNDS").as_deref().unwrap_or("1,2 2,1").split(' ') {
        let (faults, commands) = bounds.split_once(',').unwrap();
        let checker = check(None, faults.parse().unwrap(), commands.parse().unwrap());
        println!(
            "{bounds}: {} states, in histories of up to {} steps",
            checker.unique_state_count(),
            checker.max_depth()
        );
        for property in [NO_LOSS, ONE_LAYOUT] {
            assert_eq!(checker.discovery(property).map(|path| path.into_actions()), None, "{property}");
        }
        checker.assert_properties();
    }
}

#[test]
fn each_safeguard_is_needed() {
    use Safeguard::*;
    for safeguard in [Lock, ClientsNeverPromote, FileEpoch, StateFolder, Lineage, Fence] {
        let checker = check(Some(safeguard), 2, 1);
        let path = checker.discovery(NO_LOSS).or(checker.discovery(ONE_LAYOUT));
        println!(
            "without {safeguard:?}: {:?}",
            path.unwrap_or_else(|| panic!("{safeguard:?} is not needed")).into_actions()
        );
    }
}
