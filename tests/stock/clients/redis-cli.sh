#!/usr/bin/env bash
# The workload that clients.test.mjs describes, with redis-cli.
port=$1 id=$2

cli() { redis-cli -h 127.0.0.1 -p "$port" "$@" 2>&1; }
# report KIND WORD...
report() { if [[ "${*:2}" =~ ^[0-9\ ]+$ ]]; then echo "$*"; else echo "error $*"; fi; }

# It ends when its connection does.
again() { while sleep 0.05; do cli "$@"; done; }

again --csv SUBSCRIBE "$id" | while IFS=, read -r kind _ text; do
    [ "$kind" = '"subscribe"' ] || [ "$text" = '"ready"' ] || report message "${text//\"/}"
done &
until [ "$(cli PUBLISH "$id" ready)" = 1 ]; do sleep 0.1; done

again --csv -r -1 BLPOP "user:$id:jobs" 0 | while IFS=, read -r _ text; do report pop "${text//\"/}"; done &

while sleep 0.05; do
    piped=$(printf 'INCR %s\r\n' "user:$id-"{0..15}:count | cli --pipe) || echo error $piped
    report pipeline $(cli MGET "user:$id-"{0..15}:count)
    replies=$(printf '%s\n' MULTI "INCR user:$id:left" "INCR user:$id:right" EXEC | cli)
    report transaction ${replies#OK?QUEUED?QUEUED}
    count=$(cli EVAL "return redis.call('INCR', KEYS[1]) -- redis-cli" 1 "user:$id:script")
    report script $count
    [[ $count =~ ^[0-9]+$ ]] && report sent "$count" $(printf '%s\n' "RPUSH user:$id:jobs $count" "PUBLISH $id $count" | cli) | grep ^error
done
