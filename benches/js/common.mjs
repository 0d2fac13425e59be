import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";

export const ROUNDS = 7;

/** @type {(count: number) => { shards: { name: string, primary: string, replicas: string[] }[] }} */
export const topologyOf = (count) => ({
  shards: Array.from({ length: count }, (_, index) => ({
    name: `shard-${index}`,
    primary: `127.0.0.1:${7001 + 2 * index}`,
    replicas: [`127.0.0.1:${7002 + 2 * index}`],
  })),
});

/**
 * The same ids on every run. They pass through JSON, which gives flat strings as a server's parser would.
 * @type {(count: number, length: number) => string[]}
 */
export function idsOf(count, length) {
  const id = (_, n) => createHash("shake128", { outputLength: length }).update(String(n)).digest("hex").slice(0, length);
  return JSON.parse(JSON.stringify(Array.from({ length: count }, id)));
}

/** @type {(comparison: object) => void} */
export const print = (comparison) => console.log(JSON.stringify(comparison));

/**
 * Takes a rate from each side in turn, after one round that warms both up.
 * @type {(ours: () => number, theirs: () => number) => { ours: number[], theirs: number[] }}
 */
export function alternate(ours, theirs) {
  const rounds = Array.from({ length: ROUNDS + 1 }, () => [ours(), theirs()]).slice(1);
  return { ours: rounds.map(([rate]) => rate), theirs: rounds.map(([, rate]) => rate) };
}

/** @type {(files: string[]) => number} */
export const gzippedKilobytes = (files) =>
  files.reduce((sum, file) => sum + gzipSync(readFileSync(file), { level: 9 }).length, 0) / 1000;
