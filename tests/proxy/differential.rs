//! Every command that the server has, held against one Redis and against what its `COMMAND` says.

use crate::caller::{Caller, Reply, pack, words};
use crate::site::Site;
use crate::support::*;
use std::collections::BTreeSet;

/// Refused with an alternative. A command with subcommands stands for all of them that have no sample.
const REFUSED: &str = "acl asking bgrewriteaof bgsave client cluster config debug failover flushall flushdb function \
    hotkeys lastsave latency lolwut memory migrate module monitor move pfdebug pfselftest psync replconf replicaof save \
    script shutdown slaveof slowlog swapdb sync trimslots";
/// Their replies are the proxy's own, and other tests look at them.
const OWN: &str = "auth quit readonly readwrite";

/// A line of commands.txt.
pub struct Sample(&'static str);

pub fn samples() -> impl Iterator<Item = Sample> + Clone {
    include_str!("commands.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(Sample)
}

impl Sample {
    pub fn commands(&self, id: u32) -> Vec<Vec<String>> {
        let line = self.0.trim_start_matches("~ ").replace('@', &format!("k:{id}:")).replace('¶', "\n");
        line.split("; ").map(words).collect()
    }
}

/// Each command and subcommand, as `get` or `client|id`, with its arity and flags.
fn command_table(server: &mut Caller) -> Vec<(String, i32, Vec<String>)> {
    let table = server.send("COMMAND").reply();
    let leaves = table.items.iter().flat_map(|entry| match &entry.items[9].items[..] {
        [] => std::slice::from_ref(entry),
        subcommands => subcommands,
    });
    let row = |entry: &Reply| {
        (entry.items[0].text.to_lowercase(), entry.items[1].text.parse().unwrap(), entry.items[2].texts())
    };
    leaves.map(row).collect()
}

fn names(command: &[String]) -> [String; 2] {
    [command[0].to_lowercase(), command[..command.len().min(2)].join("|").to_lowercase()]
}

/// Sends a sample in random pieces, and gives all that comes before a closing echo.
fn exchange(caller: &mut Caller, commands: &[Vec<String>], rng: &mut fastrand::Rng) -> Vec<Reply> {
    let bytes = [commands.iter().flat_map(pack).collect(), pack(["ECHO", "the end"])].concat();
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        caller.write(rest.split_off(..rng.usize(1..=rest.len())).unwrap());
        std::thread::yield_now();
    }
    std::iter::repeat_with(|| caller.reply()).take_while(|reply| reply.text != "the end").collect()
}

#[test]
fn every_command_of_the_server_has_a_sample_or_is_refused() {
    let site = Site::new("--pairs");
    let sampled = BTreeSet::from_iter(samples().flat_map(|sample| sample.commands(1)).flat_map(|it| names(&it)));
    let mut callers = [site.caller(), Caller::to(&site.proxy.master_address(0))];
    for (name, _, flags) in command_table(&mut Caller::to(&site.shards[0].address())) {
        if sampled.contains(&name) || OWN.split(' ').any(|own| own == name) {
            assert!(!flags.contains(&"admin".to_owned()) || name.starts_with("config|") || name == "client|no-evict");
            continue;
        }
        assert!(REFUSED.split(' ').any(|it| name.split('|').next() == Some(it)), "{name} has no sample");
        for caller in &mut callers {
            let reply = caller.ask(&name.replace('|', " "));
            let causes = ["the shardwise proxy does not run", "cluster support disabled", "one database"];
            assert!(causes.iter().any(|cause| reply.contains(cause)), "{name}: {reply}");
        }
    }
}

#[test]
fn the_replies_are_those_of_one_redis_in_both_protocols() {
    let (site, single) = (Site::new(""), server());
    let (all, mut differences) = (Vec::from_iter(samples()), BTreeSet::new());
    let mut rng = fastrand::Rng::with_seed(6380);
    let mut callers = [site.caller(), Caller::to(&single.address())];
    let has_setinfo = command_table(&mut callers[1]).iter().any(|(name, ..)| name == "client|setinfo");
    // The first round of each protocol is in the file's order, in which most commands find their data.
    for round in 0..6 {
        let mut order = Vec::from_iter(&all);
        if round % 3 > 0 {
            rng.shuffle(&mut order);
        }
        for sample in order {
            let mut commands = sample.commands(if round % 3 == 0 { round } else { 3 * rng.u32(..2) });
            // The proxy takes this one itself, so it has it even in front of a server that does not.
            commands.retain(|command| has_setinfo || names(command)[1] != "client|setinfo");
            commands.iter_mut().filter(|_| rng.bool()).for_each(|command| command[0].make_ascii_lowercase());
            let [ours, theirs] = callers.each_mut().map(|caller| {
                caller.ask(if round < 3 { "HELLO 2" } else { "HELLO 3" });
                let replies = exchange(caller, &commands, &mut rng);
                let length = |reply: &Reply| if sample.0.starts_with('~') { 1 } else { reply.bytes.len() };
                Vec::from_iter(replies.iter().map(|reply| reply.bytes[..length(reply)].escape_ascii().to_string()))
            });
            if ours != theirs {
                differences.insert(format!(
                    "{}\n  proxy {:.300}\n  redis {:.300}",
                    sample.0,
                    ours.concat(),
                    theirs.concat()
                ));
            }
        }
    }
    assert!(differences.is_empty(), "{}", Vec::from_iter(differences).join("\n"));
    assert_eq!(crate::site::sorted(site.shards.iter().flat_map(Direct::keys)), single.keys());
}

#[test]
fn a_command_with_too_few_arguments_gets_an_error() {
    let site = Site::new("");
    let mut caller = site.caller();
    for (name, arity, _) in command_table(&mut Caller::to(&site.shards[0].address())) {
        if arity.unsigned_abs() as usize > name.split('|').count() {
            let reply = caller.ask(&name.replace('|', " "));
            assert!(reply.starts_with("-ERR") || reply.starts_with("-REFUSED"), "{name}: {reply}");
        }
    }
    caller.gets("PING", "PONG");
}

#[test]
fn keys_and_reads_are_those_that_the_server_names() {
    let site = Site::new("--read-listen 127.0.0.1:0");
    let (mut server, mut caller) = (Caller::to(&site.shards[0].address()), site.caller());
    let (table, mut reader, mut checked) = (command_table(&mut server), Caller::to(&site.proxy.read_address()), 0);
    for command in samples().flat_map(|sample| sample.commands(1)) {
        let keys = server.write(&pack(words("COMMAND GETKEYS").iter().chain(&command))).reply().texts();
        let Some((name, _, flags)) = table.iter().find(|(name, ..)| names(&command).contains(name)) else { continue };
        // No other argument is taken for a key, or it would be refused here or where the replies are compared.
        for at in (1..command.len()).filter(|&at| keys.contains(&command[at])) {
            let mut changed = command.clone();
            changed[at] = "unplaced".to_owned();
            let reply = caller.write(&pack(&changed)).next();
            assert!(reply.contains("no rule places"), "{changed:?}: {reply}");
            checked += 1;
        }
        let has = |flag: &str| flags.iter().any(|it| it == flag);
        if has("write") || has("readonly") && !keys.is_empty() {
            let reply = reader.write(&pack(&command)).next();
            assert_eq!(reply.starts_with("-READONLY"), has("write"), "{name}: {reply}");
        }
    }
    assert!(checked > 250, "{checked}");
}
