import assert from "node:assert/strict";
import { once } from "node:events";
import { request } from "node:http";
import { test } from "node:test";
import { behind, serve, TOKEN } from "./api.mjs";
import { TWO, until } from "./support.mjs";

// The Worker expects Reflect.set to work on a new object, so taking it away makes a real panic as a topology loads.
const files = behind(`
  import worker from "./index.js";
  const set = Reflect.set;
  export default {
    fetch(request, env) {
      const failing = (target, name, value) => (name === "shardwise-fingerprint" ? set() : set(target, name, value));
      Reflect.set = request.headers.has("panic") ? failing : set;
      return worker.fetch(request, env);
    },
  };`);

for (const [where, bindings, options] of [["a call", { TOPOLOGY: TWO }], ["a future", {}, { kvNamespaces: ["TOPOLOGY_KV"] }]]) {
  test(`after a panic in ${where}, the next request is served`, async (t) => {
    const { url, call, post, log, miniflare } = await serve(t, bindings, { files, ...options });
    if (options) await (await miniflare.getKVNamespace("TOPOLOGY_KV")).put("topology", JSON.stringify(TWO));
    for (let panics = 0; panics < 3; panics++) {
      const response = await fetch(new URL("/v1/route?id=a", url), { headers: { authorization: `Bearer ${TOKEN}`, panic: "" } });
      assert.equal(response.status, 500);
    }
    await until("the log", () => log.some((line) => line.includes("a new object takes any property")));
    assert.deepEqual([(await call("/v1/route?id=a")).status, (await post({ ids: ["a"] })).status], [200, 200]);
  });
}

test("a request that a panic overtakes ends with an error, and harms no later one", async (t) => {
  const { url, call, miniflare } = await serve(t, { TOPOLOGY_REFRESH_SECONDS: 3600 }, { files, kvNamespaces: ["TOPOLOGY_KV"] });
  await (await miniflare.getKVNamespace("TOPOLOGY_KV")).put("topology", JSON.stringify(TWO));
  const [target, authorization, body] = [new URL("/v1/route?id=a", url), `Bearer ${TOKEN}`, '{"ids": ["a"]}'];
  const overtaken = request(target, { method: "POST", headers: { authorization, "content-length": body.length } });
  await new Promise((sent) => overtaken.write(body.slice(0, 1), sent));
  await call("/v1/other");
  assert.equal((await fetch(target, { headers: { authorization, panic: "" } })).status, 500);
  const [response] = await once(overtaken.end(body.slice(1)), "response");
  assert.equal(response.resume().statusCode, 500);
  assert.equal((await call("/v1/route?id=a")).status, 200);
});
