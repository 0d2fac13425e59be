// The runbook in docs/migration.md for callers of the Worker, on real Redis and workerd.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { Redis } from "ioredis";
import { startWorker } from "../../scripts/workerd.mjs";
import { TOKEN } from "./api.mjs";
import { CLI, run, startRedis, startShards, temporaryFolder, until } from "./support.mjs";

const folder = temporaryFolder();
const path = (name) => join(folder, name);
const save = (name, value) => (writeFileSync(path(name), JSON.stringify(value)), path(name));
const shardwise = (file, ...args) => run(CLI, ["--topology", file, ...args], { env: { API_TOKEN: TOKEN } });
const ids = Array.from({ length: 600 }, (_, n) => `${["user", "用户", ""][n % 3]}${n}`);

test("a shard is added, and once the final file is published the Worker's routes find every key", async (t) => {
  const [shards, joining] = await Promise.all([startShards(), startRedis()]);
  t.after(() => Promise.all([shards.stop(), joining.stop()]));
  const config = save("wrangler.json", {
    name: "shardwise",
    main: resolve("worker/build/index.js"),
    compatibility_date: "2026-09-01",
    kv_namespaces: [{ binding: "TOPOLOGY_KV", id: "local" }],
  });
  const publish = (file) =>
    run(process.execPath, ["scripts/deploy.mjs", "--config", config, "--local", "--topology", file]);
  await publish(shards.file);
  const worker = await startWorker({
    bindings: { API_TOKEN: TOKEN, TOPOLOGY_REFRESH_SECONDS: 0 },
    kvNamespaces: { TOPOLOGY_KV: "local" },
    resourcePersistencePath: path(".wrangler/state/v3"),
  });
  t.after(worker.stop);
  const doctor = (file) => shardwise(file, "doctor", "--worker", worker.url.origin);

  /** A caller's session: it asks the Worker where each id is, works there, and disconnects. */
  async function forEachId(role, command) {
    const request = {
      method: "POST",
      headers: { authorization: `Bearer ${TOKEN}` },
      body: JSON.stringify({ ids, role }),
    };
    const { routes } = await (await fetch(new URL("/v1/route", worker.url), request)).json();
    const servers = new Map(
      [...new Set(routes.map(({ endpoint }) => endpoint))].map((it) => [it, new Redis(`redis://${it}`)]),
    );
    try {
      return await Promise.all(routes.map(({ id, endpoint }) => command(servers.get(endpoint), `visits:${id}`, id)));
    } finally {
      await Promise.all([...servers.values()].map((server) => server.quit()));
    }
  }
  const read = (role) => forEachId(role, (server, key) => server.get(key));

  await forEachId("write", (server, key, id) => server.set(key, id));
  await doctor(shards.file);

  const next = save("new.json", { shards: [...shards.topology.shards, { name: "c", primary: joining.address }] });
  await shardwise(shards.file, "plan", "--to", next, "--rebalance", "--out", path("moving.json"));
  await shardwise(path("moving.json"), "migrate", "--yes", "--out", path("final.json"));

  await assert.rejects(doctor(path("final.json")), ({ stdout, stderr }) =>
    /the Worker routes by modulo/.test(stdout + stderr),
  );
  assert.ok((await read("write")).includes(null), "the old routes miss the keys that moved");
  await assert.rejects(publish(shards.file), { stderr: /Nothing was published/ });

  await publish(path("final.json"));
  await until("the Worker to agree", () => doctor(path("final.json")).then(Boolean, () => false));
  assert.deepEqual(await read("write"), ids);
  assert.deepEqual(await read("read"), ids);
});
