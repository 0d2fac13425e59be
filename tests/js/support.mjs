import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

export const CLI = resolve(process.env.CARGO_TARGET_DIR ?? "target", "debug", "shardwise");

export const pair = (name, port) => ({ name, primary: `127.0.0.1:${port}`, replicas: [`127.0.0.1:${port + 1}`] });
export const TWO = { shards: [pair("a", 7001), pair("b", 7003)] };
export const THREE = { shards: [...TWO.shards, pair("c", 7005)] };
export const SLOTS = {
  placement: { kind: "slots", base: 2 },
  shards: THREE.shards.map((shard, i) => ({ ...shard, slots: ["0-5460", "8192-13652", "5461-8191,13653-16383"][i] })),
};
/** Shard c joins, and shard "old" retires. */
export const MOVING_TOPOLOGY = { ...THREE, previous: { shards: [{ name: "a" }, { name: "b" }, pair("old", 7007)] } };
export const SENTINEL = { shards: [{ name: "s", sentinels: ["127.0.0.1:26379"], master_name: "main" }] };
export const WITH_SECRETS = {
  defaults: { username: "hidden-user", password: "hidden-password" },
  shards: [{ name: "a", primary: "rediss://hidden-name:hidden-word@localhost:7001/3" }],
};

export const jsonLines = (text) => text.trim().split("\n").map((line) => JSON.parse(line));
export const VECTORS = jsonLines(readFileSync("tests/vectors/bkdr.jsonl", "utf8"));

/** Gives stdout, or throws with `code` and `stderr`. */
export async function run(program, args, options = {}) {
  return (await promisify(execFile)(program, args, { maxBuffer: Infinity, ...options })).stdout;
}

const folders = [];
process.on("exit", () => folders.forEach((folder) => rmSync(folder, { recursive: true, force: true })));

export function temporaryFolder() {
  folders.push(mkdtempSync(join(tmpdir(), "shardwise-")));
  return folders.at(-1);
}

export async function until(what, condition) {
  for (let tries = 0; tries < 2400; tries++) {
    const value = await condition();
    if (value) return value;
    await sleep(50);
  }
  throw new Error(`gave up waiting for ${what}`);
}

/** Two real primary/replica pairs, and their topology file. */
export async function startShards() {
  const file = join(temporaryFolder(), "topology.json");
  const demo = spawn(CLI, ["demo", "--keep", "--out", file], { stdio: ["ignore", "ignore", "inherit"] });
  const ended = once(demo, "exit");
  await until("the demo's shards", () => existsSync(file) || demo.exitCode !== null);
  return { file, topology: JSON.parse(readFileSync(file, "utf8")), stop: () => (demo.kill(), ended) };
}

/** A loopback port that nothing listens on, as text. */
export async function freePort() {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const port = String(probe.address().port);
  await once(probe.close(), "close");
  return port;
}

/** One empty Redis server. */
export async function startRedis() {
  const port = await freePort();
  const server = spawn("redis-server", ["--bind", "127.0.0.1", "--port", port, "--save", ""], { cwd: temporaryFolder() });
  const ended = once(server, "exit");
  let log = "";
  server.stdout.on("data", (text) => (log += text));
  await until("redis-server", () => log.includes("Ready to accept connections") || server.exitCode !== null);
  if (server.exitCode !== null) throw new Error(log);
  return { address: `127.0.0.1:${port}`, stop: () => (server.kill(), ended) };
}

/** Each fenced block in one language that the next block gives the output of. */
export function examplesIn(page, language, outputLanguage) {
  const pattern = new RegExp(`\`\`\`${language}\n([^\`]*)\`\`\`\n\n\`\`\`${outputLanguage}\n([^\`]*)\`\`\``, "g");
  return [...readFileSync(page, "utf8").matchAll(pattern)].map(([, code, output]) => ({ code, output }));
}

/** A seeded source of whole numbers below a limit. */
export function seeded(state) {
  return (limit) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * limit);
  };
}
