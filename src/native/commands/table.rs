//! The commands of Redis and Valkey. The server is asked about any other.

use super::{Class, Keys, Spec, blocking};
use crate::native::resp::Command;

const FIRST: Keys = Keys::FIRST;
const FIRST_TWO: Keys = Keys::Range { first: 1, last: 2, step: 1 };
const SECOND: Keys = Keys::Range { first: 2, last: 2, step: 1 };
const ALL: Keys = Keys::Range { first: 1, last: -1, step: 1 };

const fn counted(at: u8) -> Keys {
    Keys::Counted { at, has_destination: false }
}

/// `name` is the command's, in upper case.
#[rustfmt::skip]
#[inline]
pub(super) fn look_up(name: &[u8], command: Command<'_>) -> Spec {
    use Class::*;
    let has_subcommand = |words: &[&str]| words.iter().any(|word| command.has(1, word));
    let blocks_or = |class| if blocking::stream_option(command, "BLOCK").is_some() { Blocking } else { class };
    let (class, keys) = match name {
        b"GET" | b"STRLEN" | b"GETRANGE" | b"SUBSTR" | b"GETBIT" | b"BITCOUNT" | b"BITPOS" | b"BITFIELD_RO" | b"DIGEST"
        | b"TYPE" | b"TTL" | b"PTTL" | b"EXPIRETIME" | b"PEXPIRETIME" | b"DUMP" | b"SORT_RO"
        | b"HGET" | b"HMGET" | b"HGETALL" | b"HKEYS" | b"HVALS" | b"HLEN" | b"HEXISTS" | b"HSTRLEN" | b"HRANDFIELD"
        | b"HTTL" | b"HPTTL" | b"HEXPIRETIME" | b"HPEXPIRETIME"
        | b"LRANGE" | b"LINDEX" | b"LLEN" | b"LPOS"
        | b"SMEMBERS" | b"SISMEMBER" | b"SMISMEMBER" | b"SCARD" | b"SRANDMEMBER"
        | b"ZRANGE" | b"ZREVRANGE" | b"ZRANGEBYSCORE" | b"ZREVRANGEBYSCORE" | b"ZRANGEBYLEX" | b"ZREVRANGEBYLEX"
        | b"ZSCORE" | b"ZMSCORE" | b"ZRANK" | b"ZREVRANK" | b"ZCARD" | b"ZCOUNT" | b"ZLEXCOUNT" | b"ZRANDMEMBER"
        | b"ARGET" | b"ARMGET" | b"ARGETRANGE" | b"ARLEN" | b"ARCOUNT" | b"ARNEXT" | b"ARSCAN" | b"ARGREP" | b"AROP"
        | b"ARINFO" | b"ARLASTITEMS"
        | b"XRANGE" | b"XREVRANGE" | b"XLEN" | b"XPENDING"
        | b"GEOPOS" | b"GEODIST" | b"GEOHASH" | b"GEOSEARCH" | b"GEORADIUS_RO" | b"GEORADIUSBYMEMBER_RO" => (Read, FIRST),

        b"SET" | b"SETEX" | b"PSETEX" | b"SETNX" | b"GETSET" | b"GETDEL" | b"GETEX" | b"APPEND" | b"SETRANGE" | b"SETBIT"
        | b"INCR" | b"INCRBY" | b"INCRBYFLOAT" | b"DECR" | b"DECRBY" | b"BITFIELD" | b"DELEX" | b"DELIFEQ"
        | b"EXPIRE" | b"PEXPIRE" | b"EXPIREAT" | b"PEXPIREAT" | b"PERSIST" | b"RESTORE" | b"MOVE"
        | b"HSET" | b"HMSET" | b"HSETNX" | b"HDEL" | b"HINCRBY" | b"HINCRBYFLOAT" | b"HGETDEL" | b"HGETEX" | b"HSETEX"
        | b"HEXPIRE" | b"HPEXPIRE" | b"HEXPIREAT" | b"HPEXPIREAT" | b"HPERSIST"
        | b"LPUSH" | b"RPUSH" | b"LPUSHX" | b"RPUSHX" | b"LPOP" | b"RPOP" | b"LSET" | b"LINSERT" | b"LREM" | b"LTRIM"
        | b"SADD" | b"SREM" | b"SPOP" | b"PFADD" | b"GEOADD"
        | b"ZADD" | b"ZINCRBY" | b"ZREM" | b"ZPOPMIN" | b"ZPOPMAX"
        | b"ZREMRANGEBYRANK" | b"ZREMRANGEBYSCORE" | b"ZREMRANGEBYLEX"
        | b"ARSET" | b"ARMSET" | b"ARINSERT" | b"ARRING" | b"ARSEEK" | b"ARDEL" | b"ARDELRANGE"
        | b"INCREX" | b"XNACK" | b"XCFGSET" | b"XIDMPRECORD"
        | b"XADD" | b"XDEL" | b"XDELEX" | b"XTRIM" | b"XACK" | b"XACKDEL" | b"XCLAIM" | b"XAUTOCLAIM" | b"XSETID" => (Write, FIRST),

        b"MGET" | b"EXISTS" | b"TOUCH" | b"SINTER" | b"SUNION" | b"SDIFF" | b"PFCOUNT" => (Read, ALL),
        b"DEL" | b"UNLINK" | b"SINTERSTORE" | b"SUNIONSTORE" | b"SDIFFSTORE" | b"PFMERGE" => (Write, ALL),
        b"MSET" | b"MSETNX" => (Write, Keys::Range { first: 1, last: -1, step: 2 }),
        b"MSETEX" => (Write, Keys::CountedGroups { at: 1, step: 2 }),
        // The module declares only the first of its keys.
        b"JSON.MGET" => (Read, Keys::Range { first: 1, last: -2, step: 1 }),
        b"BITOP" => (Write, Keys::Range { first: 2, last: -1, step: 1 }),
        b"LCS" => (Read, FIRST_TWO),
        b"RENAME" | b"RENAMENX" | b"COPY" | b"RPOPLPUSH" | b"LMOVE" | b"SMOVE" | b"ZRANGESTORE"
        | b"GEOSEARCHSTORE" => (Write, FIRST_TWO),
        b"OBJECT" | b"XINFO" => (Read, SECOND),
        b"MEMORY" if has_subcommand(&["USAGE"]) => (Read, SECOND),
        b"XGROUP" => (Write, SECOND),
        b"HSCAN" | b"SSCAN" | b"ZSCAN" => (Cursor, FIRST),
        b"SORT" => (Write, Keys::Storing(2)),
        b"GEORADIUS" => (Write, Keys::Storing(6)),
        b"GEORADIUSBYMEMBER" => (Write, Keys::Storing(5)),

        b"ZUNION" | b"ZINTER" | b"ZDIFF" | b"ZINTERCARD" | b"SINTERCARD" => (Read, counted(1)),
        b"LMPOP" | b"ZMPOP" => (Write, counted(1)),
        b"ZUNIONSTORE" | b"ZINTERSTORE" | b"ZDIFFSTORE" => (Write, Keys::Counted { at: 2, has_destination: true }),
        b"EVAL_RO" | b"EVALSHA_RO" | b"FCALL_RO" => (Read, counted(2)),
        b"EVAL" | b"EVALSHA" | b"FCALL" => (Write, counted(2)),

        b"BLPOP" | b"BRPOP" | b"BZPOPMIN" | b"BZPOPMAX" => (Blocking, Keys::Range { first: 1, last: -2, step: 1 }),
        b"BRPOPLPUSH" | b"BLMOVE" => (Blocking, FIRST_TWO),
        b"BLMPOP" | b"BZMPOP" => (Blocking, counted(2)),
        b"XREAD" => (blocks_or(Read), Keys::Streams),
        b"XREADGROUP" => (blocks_or(Write), Keys::Streams),

        b"SCAN" => (Cursor, Keys::None),
        b"KEYS" | b"RANDOMKEY" | b"DBSIZE" | b"PING" | b"ECHO" | b"TIME" | b"INFO" | b"ROLE" | b"COMMAND" | b"PUBSUB"
        | b"LASTSAVE" => (Read, Keys::None),
        b"WAIT" | b"WAITAOF" => (Wait, Keys::None),
        b"FLUSHDB" | b"FLUSHALL" => (Flush, Keys::None),
        b"WATCH" => (Connection, ALL),
        // Servers keep gaining subcommands that change the connection, so the harmless ones are listed.
        b"CLIENT" if has_subcommand(&["LIST", "INFO", "ID", "GETNAME", "KILL", "PAUSE", "UNPAUSE", "UNBLOCK", "HELP"]) => {
            (Write, Keys::None)
        }
        b"SCRIPT" if has_subcommand(&["DEBUG"]) => (Connection, Keys::None),
        b"CLIENT" | b"UNWATCH" | b"MULTI" | b"EXEC" | b"DISCARD" | b"SELECT" | b"SWAPDB" | b"AUTH" | b"HELLO" | b"RESET"
        | b"QUIT" | b"SUBSCRIBE" | b"PSUBSCRIBE" | b"SSUBSCRIBE" | b"UNSUBSCRIBE" | b"PUNSUBSCRIBE" | b"SUNSUBSCRIBE"
        | b"MONITOR" | b"SYNC" | b"PSYNC" | b"REPLCONF" | b"READONLY" | b"READWRITE" | b"ASKING" => (Connection, Keys::None),
        b"PUBLISH" | b"SPUBLISH" | b"SCRIPT" | b"FUNCTION" | b"CONFIG" | b"ACL" | b"DEBUG" | b"MEMORY" | b"SLOWLOG"
        | b"LATENCY" | b"MODULE" | b"CLUSTER" | b"SAVE" | b"BGSAVE" | b"BGREWRITEAOF" | b"SHUTDOWN" | b"REPLICAOF"
        | b"SLAVEOF" | b"FAILOVER" | b"MIGRATE" | b"LOLWUT" | b"HOTKEYS" | b"TRIMSLOTS" | b"COMMANDLOG" | b"PFDEBUG"
        | b"PFSELFTEST" | b"SHARDWISE" => (Write, Keys::None),
        _ => return Spec::UNKNOWN,
    };
    Spec { class, keys }
}
