import assert from "node:assert/strict";
import { test } from "node:test";
import { Router } from "../../pkg/index.js";
import { assertFailure, behind, serve } from "./api.mjs";
import { THREE, TWO, until } from "./support.mjs";

const [two, three] = [TWO, THREE].map((topology) => new Router(topology).summary.fingerprint);

async function serveFromKv(t, bindings, options) {
  const worker = await serve(t, bindings, { kvNamespaces: ["TOPOLOGY_KV"], ...options });
  const kv = await worker.miniflare.getKVNamespace("TOPOLOGY_KV");
  return {
    ...worker,
    kv,
    publish: (topology) => kv.put("topology", JSON.stringify(topology)),
    served: async (headers) => (await worker.call("/v1/route?id=a", { headers })).body.fingerprint,
    health: async (headers) => (await worker.call("/healthz", { headers })).body,
  };
}

test("KV is followed with no redeploy, and a bad value leaves the last good topology serving", async (t) => {
  const { call, post, kv, log, publish, served, health } = await serveFromKv(t, { TOPOLOGY_REFRESH_SECONDS: 0 });
  assertFailure(await call("/v1/route?id=a"), 503, "no_topology", /no key "topology"/);
  await publish(TWO);
  assert.deepEqual(new Set(await Promise.all(Array.from({ length: 50 }, () => served()))), new Set([two]));

  await publish({ shards: [] });
  assert.equal(await served(), two);
  const problem = "the published topology is not valid";
  assert.deepEqual(await health(), { status: "degraded", fingerprint: two, access: "token", problem });
  assert.match((await call("/v1/topology")).body.problem, /\$\.shards/);
  await until("the log", () => log.some((line) => line.includes(`serving ${two}, since ${problem}`)));

  await kv.delete("topology");
  assert.deepEqual([await served(), (await health()).status], [two, "degraded"]);

  await publish(THREE);
  const reply = await post({ ids: ["a"] });
  assert.deepEqual([reply.body.fingerprint, reply.headers.get("shardwise-fingerprint")], [three, three]);
  assert.equal((await health()).status, "ok");
});

test("KV is not read again within the refresh time", async (t) => {
  const { publish, served } = await serveFromKv(t, { TOPOLOGY_REFRESH_SECONDS: "3600" });
  await publish(TWO);
  assert.equal(await served(), two);
  await publish(THREE);
  assert.equal(await served(), two);
});

test("KV that fails or hangs leaves the last good topology serving", async (t) => {
  // The real Worker, behind an entry point that breaks its namespace when a request's header says to.
  const files = behind(
    `import worker from "./index.js";
    const faults = { fail: () => Promise.reject(new Error("KV GET failed: 500")), hang: () => new Promise(() => {}) };
    let wrapped, fault;
    export default {
      fetch(request, env) {
        fault = faults[request.headers.get("fault")];
        wrapped ??= { ...env, TOPOLOGY_KV: { get: (...args) => fault?.() ?? env.TOPOLOGY_KV.get(...args) } };
        return worker.fetch(request, wrapped);
      },
    };`,
  );
  const { publish, served, health } = await serveFromKv(t, { TOPOLOGY_REFRESH_SECONDS: 0 }, { files });
  await publish(TWO);
  assert.equal(await served(), two);
  for (const fault of ["fail", "hang"]) {
    const [fingerprint, { status, problem }] = await Promise.all([served({ fault }), health({ fault })]);
    assert.deepEqual([fingerprint, status, problem], [two, "degraded", "KV could not be read"]);
  }
  assert.equal((await health()).status, "ok");
});
