import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { test } from "node:test";
import { run, until } from "./support.mjs";

/** The processes that are running, each as its id, its parent's and its name. */
async function processes() {
  const rows = (await run("ps", ["-A", "-o", "pid=,ppid=,stat=,comm="])).trim().split("\n");
  return rows.map((row) => row.trim().split(/\s+/)).filter(([, , state]) => !state.startsWith("Z"));
}

function descendants(all, parent) {
  return all.filter(([, ppid]) => ppid === parent).flatMap((child) => [child, ...descendants(all, child[0])]);
}

test("make demo grows under load, prints a playground and a curl line that work, and Ctrl-C leaves no process behind", async (t) => {
  const make = spawn("make", ["demo"], { detached: true, stdio: ["ignore", "pipe", "pipe"] });
  const pressCtrlC = () => process.kill(-make.pid, "SIGINT");
  const hasEnded = () => make.exitCode !== null || make.signalCode !== null;
  t.after(() => hasEnded() || pressCtrlC());
  let output = "";
  for (const stream of [make.stdout, make.stderr]) stream.on("data", (text) => (output += text));
  await until("the Worker", () => output.includes("Ctrl-C stops everything") || hasEnded());
  assert.ok(!hasEnded(), output);

  assert.match(output, /counters are exact/);
  assert.match(await (await fetch(/The playground is at (\S+)/.exec(output)[1])).text(), /<title>shardwise playground/);
  const { endpoint } = JSON.parse(await run("sh", ["-c", /curl .*/.exec(output)[0]]));
  assert.match(await run("redis-cli", ["-u", `redis://${endpoint}`, "role"]), /^slave/);

  const started = descendants(await processes(), String(make.pid));
  assert.equal(started.filter(([, , , name]) => name.endsWith("redis-server")).length, 6);
  assert.ok(started.some(([, , , name]) => name.endsWith("workerd")));
  pressCtrlC();
  const ids = new Set(started.map(([pid]) => pid));
  await until("every process to end", async () => !(await processes()).some(([pid]) => ids.has(pid)));
});
