//! What the client must know about a command before it sends it.

pub(crate) mod blocking;
mod table;

pub(crate) use table::CommandTable;

use crate::native::{Error, Result};
use redis::{Arg, Cmd};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    /// One of Redis's own commands that is known to change nothing.
    Read,
    /// A read that goes a page at a time.
    Cursor,
    /// Anything else that may share a connection.
    Other,
    /// Waits for data to arrive.
    Blocking,
    /// Waits for the writes before it on its connection to be replicated or saved.
    Wait,
    /// Deletes the placement record, along with everything else.
    Flush,
    Watch,
    Unwatch,
}

impl Class {
    pub fn is_read(self) -> bool {
        matches!(self, Self::Read | Self::Cursor)
    }
}

pub(crate) fn arguments(command: &Cmd) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
    command.args_iter().map(|argument| match argument {
        Arg::Simple(bytes) => bytes,
        _ => b"0",
    })
}

/// Whether the argument at this position is this word, in any letter case. The command's name is at 0.
pub(crate) fn has_word(command: &Cmd, position: usize, word: &str) -> bool {
    arguments(command).nth(position).is_some_and(|argument| argument.eq_ignore_ascii_case(word.as_bytes()))
}

/// The command's name in upper case, safe to print.
pub(crate) fn name(command: &Cmd) -> String {
    let name = arguments(command).next().unwrap_or_default();
    name[..name.len().min(64)].to_ascii_uppercase().escape_ascii().to_string()
}

/// The same command with some arguments replaced.
pub(crate) fn with_arguments(command: &Cmd, replacements: &[(usize, Vec<u8>)]) -> Cmd {
    let mut changed = Cmd::new();
    for (position, argument) in arguments(command).enumerate() {
        changed.arg(replacements.iter().find(|(at, _)| *at == position).map_or(argument, |(_, new)| new));
    }
    changed
}

/// Refuses a command that would change the state of a connection that others share.
pub(crate) fn classify(command: &Cmd) -> Result<Class> {
    let Some(given) = arguments(command).next() else { return Err(Error::Refused("the command is empty".to_owned())) };
    let mut buffer = [0; 24];
    let upper = buffer.get_mut(..given.len()).unwrap_or_default();
    upper.iter_mut().zip(given).for_each(|(upper, given)| *upper = given.to_ascii_uppercase());
    let has_subcommand = |words: &[&str]| words.iter().any(|word| has_word(command, 1, word));
    let alternative = match &*upper {
        _ if command.is_no_response() => "wait for its reply",
        b"SELECT" | b"SWAPDB" => "set \"database\" in the topology",
        b"MULTI" | b"EXEC" | b"DISCARD" => {
            "send the whole transaction at once, as a Lua script or with redis::pipe().atomic()"
        }
        b"SUBSCRIBE" | b"PSUBSCRIBE" | b"SSUBSCRIBE" | b"UNSUBSCRIBE" | b"PUNSUBSCRIBE" | b"SUNSUBSCRIBE" => {
            "use the handle's subscribe() or psubscribe()"
        }
        b"AUTH" | b"HELLO" => "set \"username\" and \"password_env\" in the topology",
        b"MONITOR" | b"RESET" | b"QUIT" | b"SYNC" | b"PSYNC" | b"REPLCONF" | b"READONLY" | b"READWRITE" | b"ASKING" => {
            OWN_CONNECTION
        }
        b"CLIENT"
            if has_subcommand(&[
                "REPLY", "SETNAME", "SETINFO", "TRACKING", "CACHING", "NO-EVICT", "NO-TOUCH", "CAPA",
            ]) =>
        {
            OWN_CONNECTION
        }
        b"SCRIPT" if has_subcommand(&["DEBUG"]) => OWN_CONNECTION,
        b"WATCH" => return Ok(Class::Watch),
        b"UNWATCH" => return Ok(Class::Unwatch),
        b"WAIT" | b"WAITAOF" => return Ok(Class::Wait),
        b"FLUSHDB" | b"FLUSHALL" => return Ok(Class::Flush),
        b"SCAN" | b"HSCAN" | b"SSCAN" | b"ZSCAN" => return Ok(Class::Cursor),
        name if blocking::timeout_position(name, command).is_some() => return Ok(Class::Blocking),
        name => return Ok(if is_known_read(name) { Class::Read } else { Class::Other }),
    };
    Err(Error::Refused(format!("{} would change a connection that other callers share; {alternative}", name(command))))
}

const OWN_CONNECTION: &str = "open a connection of your own to the route's address";

/// Other reads are recognised by asking the server, which a narrow ACL may not allow.
#[rustfmt::skip]
fn is_known_read(name: &[u8]) -> bool {
    matches!(
        name,
        b"GET" | b"MGET" | b"STRLEN" | b"GETRANGE" | b"GETBIT" | b"BITCOUNT" | b"BITPOS" | b"BITFIELD_RO"
        | b"EXISTS" | b"TYPE" | b"TTL" | b"PTTL" | b"EXPIRETIME" | b"PEXPIRETIME" | b"DUMP" | b"OBJECT" | b"SORT_RO"
        | b"HGET" | b"HMGET" | b"HGETALL" | b"HKEYS" | b"HVALS" | b"HLEN" | b"HEXISTS" | b"HSTRLEN" | b"HRANDFIELD"
        | b"LRANGE" | b"LINDEX" | b"LLEN" | b"LPOS" | b"PFCOUNT"
        | b"SMEMBERS" | b"SISMEMBER" | b"SMISMEMBER" | b"SCARD" | b"SRANDMEMBER" | b"SINTER" | b"SUNION" | b"SDIFF"
        | b"ZRANGE" | b"ZREVRANGE" | b"ZRANGEBYSCORE" | b"ZREVRANGEBYSCORE" | b"ZRANGEBYLEX" | b"ZREVRANGEBYLEX"
        | b"ZSCORE" | b"ZMSCORE" | b"ZRANK" | b"ZREVRANK" | b"ZCARD" | b"ZCOUNT" | b"ZLEXCOUNT" | b"ZRANDMEMBER"
        | b"XRANGE" | b"XREVRANGE" | b"XLEN" | b"XREAD" | b"XINFO" | b"XPENDING"
        | b"GEOPOS" | b"GEODIST" | b"GEOHASH" | b"GEOSEARCH" | b"EVAL_RO" | b"EVALSHA_RO" | b"FCALL_RO"
        | b"KEYS" | b"RANDOMKEY" | b"DBSIZE" | b"PING" | b"ECHO" | b"TIME" | b"INFO" | b"ROLE"
    )
}
