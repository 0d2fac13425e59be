// One core: the Java router's vectors get the same routes from the Rust CLI, Node and the Worker in workerd.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Router } from "../../pkg/index.js";
import { startWorker } from "../../scripts/workerd.mjs";
import { CLI, jsonLines, MOVING_TOPOLOGY, run, SENTINEL, SLOTS, temporaryFolder, THREE, VECTORS } from "./support.mjs";

const folder = temporaryFolder();
const ids = VECTORS.map(({ id }) => id);

/** An argument cannot hold NUL, so those ids go through a file. */
async function routesFromCli(topology) {
  const [file, idFile] = [join(folder, "topology.json"), join(folder, "ids.txt")];
  const hasNul = (id) => id.includes("\0");
  writeFileSync(file, JSON.stringify(topology));
  writeFileSync(idFile, ids.filter(hasNul).join("\n"));
  const route = async (...args) => jsonLines(await run(CLI, ["--topology", file, "--json", "route", ...args]));
  const [fromFile, fromArguments] = [await route("--lines", "--ids", idFile), await route("--", ...ids.filter((id) => !hasNul(id)))];
  return ids.map((id) => (hasNul(id) ? fromFile : fromArguments).shift());
}

for (const [name, topology] of Object.entries({ modulo: THREE, slots: SLOTS, moving: MOVING_TOPOLOGY, Sentinel: SENTINEL })) {
  test(`every interface agrees on the vectors under a ${name} topology`, async (t) => {
    const router = new Router(topology);
    const routes = ids.map((id) => router.route(id));
    assert.deepEqual(routes.map(({ id, hash }) => ({ id, hash })), VECTORS);
    if (topology === THREE) assert.deepEqual(routes.map(({ index }) => index), VECTORS.map(({ hash }) => hash % 3));

    assert.deepEqual(await routesFromCli(topology), routes);

    const worker = await startWorker({ bindings: { TOPOLOGY: JSON.stringify(topology), PUBLIC_ACCESS: true } });
    t.after(worker.stop);
    const ask = async (path, options) => (await fetch(new URL(path, worker.url), options)).json();
    const { fingerprint } = router.summary;
    assert.deepEqual(await ask("/v1/topology"), router.summary);
    assert.deepEqual(await ask("/v1/route", { method: "POST", body: JSON.stringify({ ids }) }), { routes, fingerprint });
    for (const route of routes.filter(({ moving }) => !moving)) {
      assert.deepEqual(await ask(`/v1/route?${new URLSearchParams({ id: route.id })}`), { ...route, fingerprint });
    }
  });
}
