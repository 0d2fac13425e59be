// The Worker in workerd under wrk, beside a plain JavaScript one.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Router } from "../../pkg/index.js";
import { BUILT_WORKER, startWorker } from "../../scripts/workerd.mjs";
import { alternate, gzippedKilobytes, idsOf, print, ROUNDS, topologyOf } from "./common.mjs";

const topology = topologyOf(12);
const API_TOKEN = idsOf(1, 32)[0];
const bindings = { TOPOLOGY: JSON.stringify(topology), API_TOKEN, FINGERPRINT: new Router(topology).summary.fingerprint };
const headers = { authorization: `Bearer ${API_TOKEN}` };
const single = `/v1/route?id=${idsOf(1, 36)[0]}`;
const batchOf = (count) => JSON.stringify({ ids: idsOf(count, 36) });

/** @type {(worker: { url: URL }, path: string, body?: string) => Promise<string>} */
async function ask({ url }, path, body) {
  const response = await fetch(new URL(path, url), { method: body ? "POST" : "GET", headers, body });
  assert.equal(response.status, 200);
  return response.text();
}

/** @type {(worker: { url: URL }, path: string, ...args: string[]) => number} */
function requestsPerSecond({ url }, path, ...args) {
  const load = ["-t1", "-c32", "-d1s", "-H", `authorization: ${headers.authorization}`, ...args];
  const report = execFileSync("wrk", [...load, new URL(path, url).href], { encoding: "utf8" });
  assert.doesNotMatch(report, /Non-2xx|Socket errors/);
  return Number(/Requests\/sec:\s*([\d.]+)/.exec(report)[1]);
}

/** @type {(action: () => Promise<unknown>) => Promise<number>} */
async function milliseconds(action) {
  const start = performance.now();
  await action();
  return performance.now() - start;
}

const folder = mkdtempSync(join(tmpdir(), "shardwise-"));
const ours = await startWorker({ bindings });
const theirs = await startWorker({ bindings, files: ["benches/js/plain-worker.mjs", "benches/js/plain-router.mjs"] });
try {
  const batch = batchOf(1000);
  assert.equal(await ask(ours, single), await ask(theirs, single));
  assert.equal(await ask(ours, "/v1/route", batch), await ask(theirs, "/v1/route", batch));

  const row = { feature: "route", interface: "Worker", peer: "plain JS Worker" };
  const one = (worker) => () => requestsPerSecond(worker, single);
  print({ ...row, input: "one id", unit: "requests/s", ...alternate(one(ours), one(theirs)), target: 0.9 });

  const script = join(folder, "post.lua");
  writeFileSync(script, `wrk.method = "POST"\nwrk.body = [==[${batch}]==]\n`);
  const many = (worker) => () => 1000 * requestsPerSecond(worker, "/v1/route", "-s", script);
  print({ ...row, input: "batches of 1,000 ids", unit: "ids/s", ...alternate(many(ours), many(theirs)), target: 2 });
} finally {
  await Promise.all([ours.stop(), theirs.stop()]);
  rmSync(folder, { recursive: true });
}

// A new isolate parses the topology and runs unoptimised code, so these bound the CPU time of any one request.
const cold = { "first request": [], "first batch of 1,000 ids": [], "first batch of 10,000 ids": [] };
const bodies = [undefined, batchOf(1000), batchOf(10_000)];
for (let round = 0; round < ROUNDS; round++) {
  const worker = await startWorker({ bindings });
  for (const [step, times] of Object.values(cold).entries()) {
    times.push(await milliseconds(() => ask(worker, single, bodies[step])));
  }
  await worker.stop();
}
for (const [input, times] of Object.entries(cold)) {
  print({ feature: "cold start", interface: "Worker", input: `${input}, round trip`, unit: "ms", ours: times });
}

const size = [gzippedKilobytes(BUILT_WORKER)];
print({ feature: "size", interface: "Worker", input: "gzipped", unit: "KB", ours: size, limit: 200 });
