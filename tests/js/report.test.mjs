import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";

test("the benchmark report gives medians, the ratio's spread and each missed target", () => {
  const row = { feature: "route", interface: "Rust", input: "a|b" };
  const lines = [
    { ...row, peer: "Java", unit: "ids/s", ours: [4e6, 9e6, 6e6], theirs: [2e6, 1e6, 2e6], target: 5 },
    { ...row, peer: "Java", unit: "ids/s", ours: [20, 40], theirs: [10, 10], target: 3 },
    { ...row, unit: "KB", ours: [81], limit: 80 },
  ];
  const input = ["a message", ...lines.map((line) => JSON.stringify(line))].join("\n");
  assert.deepEqual(execFileSync(process.execPath, ["benches/report.mjs"], { input, encoding: "utf8" }).split("\n").slice(2), [
    "| route | Rust | a\\|b | 6M ids/s | Java | 2M ids/s | 3.00x (2.00–9.00) | 5x **missed** |",
    "| route | Rust | a\\|b | 30 ids/s | Java | 10 ids/s | 3.00x (2.00–4.00) | 3x |",
    "| route | Rust | a\\|b | 81 KB |  |  |  | ≤ 80 KB **missed** |",
    "",
  ]);
});
