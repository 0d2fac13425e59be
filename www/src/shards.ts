// Edits to a list of shards.
import type { ShardEntry } from "shardwise/planning";

/** A primary and a replica on loopback. */
export const pair = (name: string, port: number): ShardEntry => ({
  name,
  primary: `127.0.0.1:${port}`,
  replicas: [`127.0.0.1:${port + 1}`],
});

/** The shards and one more, whose name and loopback ports neither they nor `others` have. */
export function withNewShard(shards: readonly ShardEntry[], others: readonly ShardEntry[] = []): ShardEntry[] {
  const taken = [...shards, ...others];
  const names = new Set(taken.map(({ name }) => name));
  const letters = shards.every(({ name }) => name.length === 1) ? [..."abcdefghijklmnopqrstuvwxyz"] : [];
  let name = letters.find((letter) => !names.has(letter));
  for (let number = shards.length; name === undefined || names.has(name); number++) name = `shard-${number}`;
  const ports = new Set(
    JSON.stringify(taken)
      .match(/\d{4,5}/g)
      ?.map(Number),
  );
  let port = 7001;
  while (ports.has(port) || ports.has(port + 1)) port += 2;
  return [...shards, pair(name, port)];
}

export const withoutSlots = (shards: readonly ShardEntry[]): ShardEntry[] =>
  shards.map((shard) => ({ ...shard, slots: undefined }));
