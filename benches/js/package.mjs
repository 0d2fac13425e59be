// The npm package in Node, beside a plain loop and hashring.
import HashRing from "hashring";
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { Router } from "../../pkg/index.js";
import { alternate, gzippedKilobytes, idsOf, print, ROUNDS, topologyOf } from "./common.mjs";
import { PlainRouter } from "./plain-router.mjs";

const COUNT = 20_000;
const ROUND_MS = 40;
const topology = topologyOf(12);
const router = new Router(topology);
const plain = new PlainRouter(topology);
const ring = new HashRing(topology.shards.map(({ primary }) => primary));

/** @type {(count: number, pass: () => unknown) => () => number} */
const rate = (count, pass) => () => {
  const start = performance.now();
  let done = 0;
  do {
    pass();
    done += count;
  } while (performance.now() - start < ROUND_MS);
  return (1000 * done) / (performance.now() - start);
};

// Each side has a loop of its own, so that each call site sees one callee. Keeping results makes both sides build them.
const kept = new Array(64).fill(null);
const loops = {
  ours(ids) {
    for (let i = 0; i < ids.length; i++) kept[i & 63] = router.route(ids[i]);
  },
  plain(ids) {
    for (let i = 0; i < ids.length; i++) kept[i & 63] = plain.route(ids[i]);
  },
  ring(ids) {
    for (let i = 0; i < ids.length; i++) kept[i & 63] = ring.get(ids[i]);
  },
};

/** @param {number} length */
function compareRouting(length) {
  const ids = idsOf(COUNT, length);
  const lines = Buffer.from(ids.join("\n"));
  assert.deepEqual(router.route(ids[0]), plain.route(ids[0]));
  assert.deepEqual(router.routeLines(lines), plain.routeMany(ids));

  const compare = (feature, peer, target, ours, theirs) => {
    const input = `${length} characters, 12 shards`;
    print({ feature, interface: "Node", input, peer, unit: "ids/s", ...alternate(ours, theirs), target });
  };
  const single = rate(COUNT, () => loops.ours(ids));
  const plainBatch = rate(COUNT, () => plain.routeMany(ids));
  const isShort = length <= 36;
  compare("route", "plain JS loop", isShort ? 0.8 : undefined, single, rate(COUNT, () => loops.plain(ids)));
  compare("route", "hashring", isShort ? 20 : undefined, single, rate(COUNT, () => loops.ring(ids)));
  compare("routeMany", "plain JS loop", undefined, rate(COUNT, () => router.routeMany(ids)), plainBatch);
  compare("routeLines", "plain JS loop", 4, rate(COUNT, () => router.routeLines(lines)), plainBatch);
}

function measureLoading() {
  const firstRoute = `
    const start = performance.now();
    const { Router } = await import("./pkg/index.js");
    new Router(${JSON.stringify(topology)}).route("user1");
    console.log(performance.now() - start);`;
  const starts = Array.from({ length: ROUNDS }, () => Number(execFileSync(process.execPath, ["--eval", firstRoute])));
  print({ feature: "cold start", interface: "Node", input: "import to first route", unit: "ms", ours: starts });

  const size = { feature: "size", interface: "npm package", unit: "KB" };
  print({ ...size, input: "WebAssembly, gzipped", ours: [gzippedKilobytes(["pkg/shardwise.wasm"])], limit: 80 });
  print({ ...size, input: "browser script with it inside, gzipped", ours: [gzippedKilobytes(["pkg/index.js"])] });
}

// Each length gets a new process, since code that V8 has tuned to one is not fair to the next.
if (process.argv[2]) {
  compareRouting(Number(process.argv[2]));
} else {
  for (const length of ["10", "36", "256"]) {
    execFileSync(process.execPath, [import.meta.filename, length], { stdio: "inherit" });
  }
  measureLoading();
}
