import assert from "node:assert/strict";
import { once } from "node:events";
import { request } from "node:http";
import { test } from "node:test";
import { behind, serve, TOKEN } from "./api.mjs";
import { TWO } from "./support.mjs";

// Notes the Worker's memory as it starts, and calls it from within the isolate, where a million calls are quick.
const files = behind(`
  let memory;
  WebAssembly.Instance = new Proxy(WebAssembly.Instance, {
    construct(Instance, args) {
      const instance = new Instance(...args);
      memory = instance.exports.memory;
      return instance;
    },
  });
  const { default: worker } = await import("./index.js");
  const headers = { authorization: "Bearer ${TOKEN}" };
  const requests = ["route?id=a", "route?id=%E4%B8%AD&role=read", "route"].map(
    (target) => new Request("http://127.0.0.1/v1/" + target, { headers }),
  );
  export default {
    async fetch(request, env) {
      const calls = new URL(request.url).searchParams.get("calls");
      if (calls === null) return worker.fetch(request, env);
      for (let n = 0; n < calls; n++) {
        worker.fetch(requests[n % 100 ? n % 2 : 2], env);
        if (n % 100 === 0) await worker.fetch(new Request(requests[2], { method: "POST", body: '{"ids":[1,2]}' }), env);
      }
      return Response.json(memory.buffer.byteLength);
    },
  };`);

const bytesAfter = async (url, calls) => (await fetch(new URL(`?calls=${calls}`, url))).json();

test("the Worker's memory stays flat over a million calls", async (t) => {
  const { url } = await serve(t, { TOPOLOGY: TWO }, { files });
  const before = await bytesAfter(url, 10_000);
  for (let round = 0; round < 100; round++) assert.equal(await bytesAfter(url, 10_000), before);
});

test("uploads that callers abandon are not kept", async (t) => {
  const { url } = await serve(t, { TOPOLOGY: TWO }, { files });
  const megabyte = Buffer.alloc(2 ** 20, " ");
  for (let upload = 0; upload < 60; upload++) {
    const headers = { authorization: `Bearer ${TOKEN}`, ...(upload % 4 === 0 && { "content-length": 2 ** 21 }) };
    const abandoned = request(new URL("/v1/route", url), { method: "POST", headers });
    await new Promise((sent) => abandoned.write(megabyte, sent));
    await bytesAfter(url, 0);
    await once(abandoned.destroy(), "error");
  }
  const bytes = await bytesAfter(url, 0);
  assert.ok(bytes < 16 * 2 ** 20, `it holds ${bytes} bytes`);
});
