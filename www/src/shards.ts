// Lists of shards.
import type { ShardEntry } from "shardwise/planning";

/** A primary and a replica on loopback. */
export const pair = (name: string, port: number): ShardEntry => ({
  name,
  primary: `127.0.0.1:${port}`,
  replicas: [`127.0.0.1:${port + 1}`],
});

/** The name that follows the last shard's: `e` after `d`, and `redis-04` after `redis-03`. */
export function nextName(shards: readonly ShardEntry[]): string {
  const names = new Set(shards.map(({ name }) => name));
  const last = shards.at(-1)?.name ?? "a";
  const letter = last.length === 1 && [..."abcdefghijklmnopqrstuvwxyz"].find((it) => it > last && !names.has(it));
  if (letter && !/\d/.test(last)) return letter;
  const [, stem = "shard-", digits = String(shards.length)] = /^(.*?)(\d{1,9})$/.exec(last) ?? [];
  for (let number = Number(digits) + 1; ; number++) {
    const name = stem + String(number).padStart(digits.length, "0");
    if (!names.has(name)) return name;
  }
}

/** A made-up shard, whose name and loopback ports the others do not have. */
export function sampleShard(others: readonly ShardEntry[]): ShardEntry {
  const addresses = JSON.stringify(others);
  let port = 7001;
  while (addresses.includes(`:${port}`) || addresses.includes(`:${port + 1}`)) port += 2;
  return pair(nextName(others), port);
}

/** The field that leads to a shard's primary. */
export const serverField = ({ sentinels }: ShardEntry): "master_name" | "primary" =>
  sentinels?.length ? "master_name" : "primary";

/** A new shard whose server the user has yet to name. It is reached through Sentinels if the last of the others is. */
export function blankShard(others: readonly ShardEntry[]): ShardEntry {
  const [name, sentinels] = [nextName(others), others.at(-1)?.sentinels];
  return sentinels?.length ? { name, sentinels, master_name: "" } : { name, primary: "" };
}

export const isBlank = (shard: ShardEntry): boolean => shard[serverField(shard)] === "";

export const withoutSlots = (shards: readonly ShardEntry[]): ShardEntry[] =>
  shards.map((shard) => ({ ...shard, slots: undefined }));

/** Whether an address, or a URL, is on the machine that uses it. */
export const isLoopback = (address: string): boolean =>
  /(^|[/@])(127\.[\d.]+|localhost|\[::1\])(:|\/|$)/i.test(address);
