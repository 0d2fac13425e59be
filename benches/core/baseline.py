"""The script that an operator would write in place of `shardwise route --ids` and `shardwise analyze --ids`.

Usage: baseline.py route|analyze TOPOLOGY IDS, where the topology's placement is modulo.
"""

import json
import sys


def bkdr(text: str) -> int:
    value = 0
    for unit in text.encode() if text.isascii() else memoryview(text.encode("utf-16-le")).cast("H"):
        value = (value * 131 + unit) & 0x7FFFFFFF
    return value


def main(command: str, topology_path: str, ids_path: str) -> None:
    with open(topology_path, encoding="utf-8") as topology:
        shards = json.load(topology)["shards"]
    with open(ids_path, encoding="utf-8") as lines:
        ids = lines.read().splitlines()
    count = len(shards)
    if command == "route":
        ends = [f"\t{shard['name']}\t{shard['primary']}\n" for shard in shards]
        sys.stdout.buffer.write("".join([text + ends[bkdr(text) % count] for text in ids]).encode())
    else:
        counts = [0] * count
        for text in ids:
            counts[bkdr(text) % count] += 1
        print(json.dumps({"counts": {shard["name"]: total for shard, total in zip(shards, counts)}}))


main(*sys.argv[1:])
