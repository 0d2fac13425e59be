// The proxy's HTTP port on one thread under wrk, beside a plain Node server that forwards with ioredis.
// An argument names another binary than the release build.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { startRedis, temporaryFolder } from "../../tests/js/support.mjs";
import { alternate, idsOf, print } from "./common.mjs";

const binary = process.argv[2] ?? resolve(process.env.CARGO_TARGET_DIR ?? "target", "release", "shardwise");
const [token, value, folder] = [idsOf(1, 32)[0], idsOf(1, 100)[0], temporaryFolder()];
/** Upstash's clients ask for base64 unless they are told not to. */
const headers = { authorization: `Bearer ${token}`, "content-type": "application/json", "upstash-encoding": "base64" };
const keys = idsOf(10_000, 12).map((id) => `cart:${id}`);
const commands = keys.map((key, n) => (n % 2 ? ["GET", key] : ["SET", key, value]));
/** @type {(size: number) => unknown[]} */
const pipelinesOf = (size) => Array.from({ length: keys.length / size }, (_, n) => commands.slice(n * size, (n + 1) * size));

const shards = await Promise.all([startRedis(), startRedis()]);
const stops = shards.map(({ stop }) => stop);

/**
 * Gives the first line that the program prints.
 * @type {(program: string, args: string[]) => Promise<string>}
 */
async function start(program, args) {
  const env = { SHARDWISE_PROXY_TOKEN: token, SHARDWISE_LOG: "warn" };
  const child = spawn(program, args, { env, stdio: ["ignore", "pipe", "inherit"] });
  const ended = once(child, "exit");
  stops.unshift(() => (child.kill(), ended));
  for await (const line of createInterface(child.stdout)) return line;
  throw new Error(`${program} did not start`);
}

async function startProxy() {
  const file = join(folder, "topology.json");
  const entries = shards.map(({ address }, index) => ({ name: `shard-${index}`, primary: address }));
  writeFileSync(file, JSON.stringify({ keys: ["cart:<id>"], shards: entries }));
  const ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"];
  const state = ["--state", `${file}.state`];
  const line = await start(binary, ["--topology", file, "proxy", "--json", "--threads", "1", ...ports, ...state]);
  return `http://${JSON.parse(line).ports.find(({ kind }) => kind === "http").address}`;
}

/** @type {(pipelining: "auto" | "explicit") => Promise<string>} */
async function startPeer(pipelining) {
  const args = ["benches/js/plain-forwarder.mjs", token, pipelining, ...shards.map(({ address }) => address)];
  return `http://127.0.0.1:${await start(process.execPath, args)}`;
}

/** @type {(url: string, body: unknown) => Promise<string>} */
async function ask(url, body) {
  const reply = await (await fetch(url, { method: "POST", headers: { ...headers, connection: "close" }, body: JSON.stringify(body) })).text();
  assert.match(reply, /^\[?\{"result":/);
  assert.doesNotMatch(reply, /"error"|null/);
  return reply;
}

/**
 * A script with which wrk sends these bodies in turn.
 * @type {(bodies: unknown[]) => string}
 */
function scriptOf(bodies) {
  const [script, lines] = [join(folder, "post.lua"), join(folder, "bodies.jsonl")];
  writeFileSync(lines, bodies.map((body) => JSON.stringify(body)).join("\n"));
  writeFileSync(
    script,
    `local requests, sent = {}, 0
    function init() for body in io.lines([[${lines}]]) do requests[#requests + 1] = wrk.format("POST", nil, nil, body) end end
    function request() sent = sent + 1 return requests[sent % #requests + 1] end`,
  );
  return script;
}

/** @type {(url: string, script: string) => number} */
function requestsPerSecond(url, script) {
  const named = Object.entries(headers).flatMap(([name, text]) => ["-H", `${name}: ${text}`]);
  const report = execFileSync("wrk", ["-t1", "-c64", "-d1s", ...named, "-s", script, url], { encoding: "utf8" });
  assert.doesNotMatch(report, /Non-2xx|Socket errors/);
  return Number(/Requests\/sec:\s*([\d.]+)/.exec(report)[1]);
}

try {
  const [proxy, ...peers] = await Promise.all([startProxy(), startPeer("auto"), startPeer("explicit")]);
  await ask(`${proxy}/pipeline`, keys.map((key) => ["SET", key, value]));
  for (const [input, path, size, bodies] of [
    ["one command a request", "/", 1, commands],
    ["pipelines of 10", "/pipeline", 10, pipelinesOf(10)],
    ["pipelines of 100", "/pipeline", 100, pipelinesOf(100)],
  ]) {
    for (const peer of peers) assert.equal(await ask(proxy + path, bodies[1]), await ask(peer + path, bodies[1]));
    const script = scriptOf(bodies);
    const rate = (url) => size * requestsPerSecond(url + path, script);
    // In each round the peer has the better of its two ways to pipeline.
    const rates = alternate(() => rate(proxy), () => Math.max(...peers.map(rate)));
    const row = { feature: "commands", interface: "HTTP", input: `GET and SET of 100 bytes, ${input}` };
    print({ ...row, unit: "commands/s", peer: "Node with ioredis", ...rates, target: 2 });
  }
} finally {
  for (const stop of stops) await stop();
}
