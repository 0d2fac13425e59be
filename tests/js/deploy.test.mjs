// Deployment, as far as it goes on one machine: dry runs and wrangler's local KV, against real Redis.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { after, test } from "node:test";
import { Router } from "../../pkg/index.js";
import { serve, TOKEN } from "./api.mjs";
import { CLI, run, startRedis, startShards, temporaryFolder } from "./support.mjs";

const shards = await startShards();
after(shards.stop);
const folder = temporaryFolder();
const deploy = (...args) => run(process.execPath, ["scripts/deploy.mjs", ...args]);

function save(name, value) {
  writeFileSync(join(folder, name), JSON.stringify(value));
  return join(folder, name);
}

const WORKER = { name: "shardwise", main: resolve("worker/build/index.js"), compatibility_date: "2026-09-01" };
const reordered = { ...shards.topology, shards: shards.topology.shards.toReversed() };
const reorderedFile = save("reordered.json", reordered);

test("the servers' topology goes to wrangler as the variable", async () => {
  assert.match(await deploy("--topology", shards.file, "--dry-run"), /env\.TOPOLOGY /);
  await assert.rejects(deploy("--topology", save("invalid.json", { shards: [] }), "--dry-run"), { code: 1, stdout: "", stderr: /Nothing was published/ });
  await assert.rejects(deploy("--topology", shards.file, "--local"), { code: 2, stderr: /TOPOLOGY_KV/ });
});

test("one too large for a variable is refused with the way out", async (t) => {
  const redis = await startRedis();
  t.after(redis.stop);
  const pinned = Array.from({ length: 60 }, (_, n) => `${"pinned".repeat(20)}${n}:*`);
  const file = save("large.json", { shards: [{ name: "a", primary: redis.address }], pinned });
  await assert.rejects(deploy("--topology", file, "--dry-run"), { code: 1, stderr: /Bind TOPOLOGY_KV/ });
});

test("with a namespace bound it goes to KV, where an edited shard list does not replace it", async () => {
  const config = save("wrangler.json", { ...WORKER, kv_namespaces: [{ binding: "TOPOLOGY_KV", id: "local" }] });
  await deploy("--config", config, "--local", "--topology", reorderedFile);
  const stored = await run("wrangler", ["kv", "key", "get", "topology", "--binding", "TOPOLOGY_KV", "--local", "--config", config]);
  assert.equal(new Router(stored).summary.fingerprint, new Router(shards.topology).summary.fingerprint);
});

test("with a preview namespace, local work goes to it and a publication does not", async () => {
  const config = save("preview.json", { ...WORKER, kv_namespaces: [{ binding: "TOPOLOGY_KV", id: "live", preview_id: "preview" }] });
  const keysIn = async (id) => JSON.parse(await run("wrangler", ["kv", "key", "list", "--namespace-id", id, "--local", "--config", config]));
  await deploy("--config", config, "--local", "--topology", shards.file);
  // Two wranglers at once would lock each other out of the local store.
  assert.deepEqual([await keysIn("live"), await keysIn("preview")], [[], [{ name: "topology" }]]);

  // The real wrangler, with its local store standing in for Cloudflare's.
  const script = `#!/bin/bash\nexec ${resolve("node_modules/.bin/wrangler")} "\${@/--remote/--local}"\n`;
  writeFileSync(join(folder, "wrangler"), script, { mode: 0o755 });
  const env = { ...process.env, PATH: `${folder}:${process.env.PATH}` };
  await run(process.execPath, ["scripts/deploy.mjs", "--config", config, "--topology-only", "--topology", shards.file], { env });
  assert.deepEqual(await keysIn("live"), [{ name: "topology" }]);
});

test("a Worker that follows a proxy is deployed with no topology", async () => {
  const config = save("following.json", { ...WORKER, vars: { TOPOLOGY_URL: "http://127.0.0.1:6381/v1/topology" } });
  const output = await deploy("--config", config, "--dry-run");
  assert.match(output, /env\.TOPOLOGY_URL /);
  assert.doesNotMatch(output, /env\.TOPOLOGY /);
  await assert.rejects(deploy("--config", config, "--dry-run", "--topology", shards.file), { code: 2, stderr: /TOPOLOGY_URL/ });
});

test("doctor holds what a Worker serves against the servers", async (t) => {
  const doctor = async (TOPOLOGY) => {
    const { url } = await serve(t, { TOPOLOGY });
    return run(CLI, ["--topology", shards.file, "doctor", "--worker", url.origin], { env: { API_TOKEN: TOKEN } });
  };
  await doctor(shards.topology);
  await assert.rejects(doctor(reordered), { code: 1 });
});
