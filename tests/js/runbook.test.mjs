// Growth for callers who ask the Worker where an id is, as docs/worker.md has it, on real Redis and workerd.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { Redis } from "ioredis";
import { serve, TOKEN } from "./api.mjs";
import { READ_TOKEN, startDeployment } from "./proxy.mjs";
import { CLI, run, temporaryFolder, until } from "./support.mjs";

const ENV = { API_TOKEN: TOKEN };
const ids = Array.from({ length: 600 }, (_, n) => `${["user", "用户", ""][n % 3]}${n}`);

async function deploy(t) {
  const deployment = await startDeployment({ keys: ["visits:<id>"] });
  t.after(deployment.stop);
  return deployment;
}

/** A caller's session: it asks the Worker where each id is, works there, and disconnects. */
async function forEachId(worker, command) {
  const { routes } = (await worker.post({ ids, role: "write" })).body;
  const endpoints = new Set(routes.map(({ endpoint }) => endpoint));
  const servers = new Map([...endpoints].map((endpoint) => [endpoint, new Redis(`redis://${endpoint}`)]));
  try {
    return await Promise.all(routes.map(({ id, endpoint }) => command(servers.get(endpoint), `visits:${id}`, id)));
  } finally {
    await Promise.all([...servers.values()].map((server) => server.quit()));
  }
}
const write = (worker) => forEachId(worker, (server, key, id) => server.set(key, id));
const read = (worker) => forEachId(worker, (server, key) => server.get(key));
const epochOf = async (worker) => (await worker.call("/v1/topology")).body.epoch;
const doctor = (deployment, worker) => deployment.shardwise(["doctor", "--worker", worker.url.origin], ENV);

function startMigrate(t, { file }, worker, env = ENV) {
  const args = ["--topology", file, "migrate", "--yes", "--wait", "--worker", worker.url.origin];
  const child = spawn(CLI, args, { env, stdio: ["ignore", "ignore", "pipe"] });
  t.after(() => child.kill("SIGKILL"));
  let log = "";
  child.stderr.on("data", (text) => (log += text));
  async function says(pattern) {
    await until(`migrate to say ${pattern}`, () => pattern.test(log) || child.exitCode !== null);
    assert.match(log, pattern);
  }
  const closed = once(child, "close");
  return { child, says, endsWith: async (code) => assert.equal((await closed)[0], code, log) };
}

test("a Worker that follows a proxy routes to every key as soon as migrate ends", async (t) => {
  const deployment = await deploy(t);
  const proxy = await deployment.startProxy();
  const worker = await serve(t, { TOPOLOGY_URL: `${proxy.url}/v1/topology`, TOPOLOGY_TOKEN: READ_TOKEN });
  await write(worker);
  await doctor(deployment, worker);

  for (const shards of [3, 4]) {
    await deployment.addShard();
    await startMigrate(t, deployment, worker).endsWith(0);
    const served = (await worker.call("/v1/topology")).body;
    assert.deepEqual([served.shards, served.epoch, served.previous], [shards, deployment.read().epoch, null]);
    assert.deepEqual(await read(worker), ids);
  }
  await doctor(deployment, worker);
});

test("migrate waits for a Worker that is cut off, can be interrupted, and waits again", async (t) => {
  const deployment = await deploy(t);
  const proxy = await deployment.startProxy();
  const worker = await serve(t, {
    TOPOLOGY_URL: `${proxy.url}/v1/topology`,
    TOPOLOGY_TOKEN: READ_TOKEN,
    TOPOLOGY_REFRESH_SECONDS: 1,
  });
  await write(worker);
  await proxy.stop();
  await deployment.addShard();

  const first = startMigrate(t, deployment, worker);
  await first.says(/Waiting for the Worker/);
  first.child.kill("SIGINT");
  await first.endsWith(1);
  await first.says(/the migration has finished/);

  const second = startMigrate(t, deployment, worker);
  await second.says(/Waiting for the Worker/);
  assert.notEqual(await epochOf(worker), deployment.read().epoch);
  await deployment.startProxy({ http: new URL(proxy.url).host });
  await second.endsWith(0);
  assert.deepEqual(await read(worker), ids);
});

test("migrate does not wait for a Worker that refuses its token or serves another deployment", async (t) => {
  const [deployment, other] = await Promise.all([deploy(t), deploy(t)]);
  // Empty servers get their first record from an export.
  await Promise.all([deployment.shardwise(["export"]), other.shardwise(["export"])]);
  await other.addShard();
  await other.shardwise(["migrate", "--yes"]);
  const worker = await serve(t, { TOPOLOGY: await other.shardwise(["export"]) });
  await deployment.addShard();
  for (const [env, cause] of [[{}, /refuses the token in API_TOKEN/], [ENV, /another deployment/]]) {
    const migrate = startMigrate(t, deployment, worker, env);
    await migrate.endsWith(1);
    await migrate.says(cause);
  }
});

test("with no proxy, migrate ends once `make deploy` has published the new topology", async (t) => {
  const [deployment, folder] = [await deploy(t), temporaryFolder()];
  const config = join(folder, "wrangler.json");
  const kv_namespaces = [{ binding: "TOPOLOGY_KV", id: "local" }];
  const main = resolve("worker/build/index.js");
  writeFileSync(config, JSON.stringify({ name: "shardwise", main, compatibility_date: "2026-09-01", kv_namespaces }));
  const publish = () =>
    run(process.execPath, ["scripts/deploy.mjs", "--config", config, "--local", "--topology", deployment.file]);
  await publish();
  const storage = { kvNamespaces: { TOPOLOGY_KV: "local" }, resourcePersistencePath: join(folder, ".wrangler/state/v3") };
  const worker = await serve(t, { TOPOLOGY_REFRESH_SECONDS: 0 }, storage);
  await write(worker);
  await doctor(deployment, worker);

  await deployment.addShard();
  const migrate = startMigrate(t, deployment, worker);
  await migrate.says(/Waiting for the Worker/);
  await assert.rejects(doctor(deployment, worker), ({ stdout, stderr }) => /routes by modulo/.test(stdout + stderr));
  assert.ok((await read(worker)).includes(null), "the old routes miss the keys that moved");
  assert.equal(migrate.child.exitCode, null);

  await publish();
  await migrate.endsWith(0);
  assert.equal(await epochOf(worker), deployment.read().epoch);
  assert.deepEqual(await read(worker), ids);
  await doctor(deployment, worker);
});
