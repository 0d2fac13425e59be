// Analysis, planning and validation through the npm package. None has a fair peer, so the rows show how time grows.
import { validate } from "../../pkg/index.js";
import { analyze, listIds, plan, sweep } from "../../pkg/planning.js";
import { gzippedKilobytes, print, topologyOf } from "./common.mjs";

const ROUNDS = 5;
const ROUND_MS = 30;

/** @type {(feature: string, input: string, pass: () => unknown) => void} */
function time(feature, input, pass) {
  function round() {
    const start = performance.now();
    let passes = 0;
    do {
      pass();
      passes++;
    } while (performance.now() - start < ROUND_MS);
    return (performance.now() - start) / passes;
  }
  // The first round warms V8 up.
  print({ feature, interface: "Node", input, unit: "ms", ours: Array.from({ length: ROUNDS + 1 }, round).slice(1) });
}

const topology = topologyOf(12);
const million = { generate: "uuid", count: 1_000_000 };
const ids = listIds(million);
const lines = Buffer.from(ids.join("\n"));
const csv = Buffer.from(`order,user_id,total\n${ids.map((id, order) => `${order},${id},"9,50"`).join("\n")}`);

time("analyze", "1M generated UUIDs", () => analyze(topology, million));
time("analyze", "10M generated UUIDs", () => analyze(topology, { ...million, count: 10_000_000 }));
time("analyze", "1M UUIDs in an array", () => analyze(topology, ids));
time("analyze", "1M UUIDs as lines", () => analyze(topology, { contents: lines }));
time("analyze", "1M UUIDs in a CSV column", () => analyze(topology, { contents: csv, column: "user_id" }));
time("sweep", "1M UUIDs as lines, 2 to 64 shards", () => sweep({ contents: lines }));

for (const shards of [10, 100, 1024]) {
  const grown = shards + Math.floor(shards / 10);
  const [current, next] = [shards, grown].map((count) => JSON.stringify(topologyOf(count)));
  time("validate", `${shards} shards`, () => validate(current));
  time("plan", `${shards} to ${grown} shards, rebalanced`, () => plan(current, next, { rebalance: true }));
}

const size = [gzippedKilobytes(["pkg/planning.wasm"])];
print({ feature: "size", interface: "npm package", input: "planning WebAssembly, gzipped", unit: "KB", ours: size });
