import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { BUILT_WORKER } from "../../scripts/workerd.mjs";
import { assertFailure, openapi, serve, TOKEN, unmet } from "./api.mjs";
import { examplesIn, MOVING_TOPOLOGY, run, SENTINEL, SLOTS, TWO, WITH_SECRETS } from "./support.mjs";

const MAX_BODY = 4 * 1024 * 1024;

test("with no token set, the API is closed and says how to open it", async (t) => {
  for (const bindings of [{ API_TOKEN: undefined }, { API_TOKEN: " " }, { API_TOKEN: "", PUBLIC_ACCESS: "false" }]) {
    const { call, post } = await serve(t, { TOPOLOGY: TWO, ...bindings });
    for (const reply of [call("/v1/route?id=a", { token: "" }), call("/v1/topology"), post({ ids: [] })]) {
      assertFailure(await reply, 503, "no_token", /wrangler secret put API_TOKEN/);
    }
    assert.equal((await call("/healthz")).body.access, "closed");
  }
});

test("only the exact token passes, even if public access is set too", async (t) => {
  const { call, post } = await serve(t, { TOPOLOGY: TWO, API_TOKEN: `${TOKEN}\n`, PUBLIC_ACCESS: true });
  for (const token of ["", "wrong", TOKEN.slice(0, -1), `${TOKEN}x`, TOKEN.toUpperCase(), "é"]) {
    for (const path of ["/v1/route?id=a", "/v1/topology", "/v1/other"]) {
      const reply = await call(path, { token });
      assertFailure(reply, 401, "unauthorized");
      assert.equal(reply.headers.get("www-authenticate"), "Bearer");
    }
    assertFailure(await post({ ids: ["a"] }, "", { token }), 401, "unauthorized");
  }
  assert.equal((await call("/v1/route?id=a", { headers: { authorization: `bearer ${TOKEN}` } })).status, 200);
  assert.equal((await call("/healthz", { token: "" })).status, 200);
});

test("pages may read replies only from the listed origins", async (t) => {
  const [listed, other] = ["http://localhost:5173", "http://localhost:5174"];
  const cases = [[undefined, null, null], [[listed], listed, null], [`http://127.0.0.1, ${listed}/`, listed, null], ["*", listed, other]];
  for (const [CORS_ORIGINS, ...expected] of cases) {
    const { call } = await serve(t, { TOPOLOGY: TWO, CORS_ORIGINS });
    const allowed = async (origin) => (await call("/v1/route?id=a", { headers: { origin } })).headers.get("access-control-allow-origin");
    assert.deepEqual([await allowed(listed), await allowed(other)], expected);
    const preflight = await call("/v1/route", { method: "OPTIONS", token: "", headers: { origin: listed } });
    assert.equal(preflight.status, 204);
    assert.equal(preflight.headers.get("access-control-allow-headers"), expected[0] && "authorization, content-type");
  }
});

test("a role adds the one endpoint to use", async (t) => {
  const replicas = ["127.0.0.1:7002", "127.0.0.1:7012"];
  const shards = [{ ...TWO.shards[0], replicas }, { ...TWO.shards[1], replicas: [] }];
  const { call, post } = await serve(t, { TOPOLOGY: { shards } });
  const endpoint = async (query) => (await call(`/v1/route?${query}`)).body.endpoint;
  assert.equal(await endpoint("id=user1"), undefined);
  assert.equal(await endpoint("id=user1&role=WRITE"), "127.0.0.1:7001");
  assert.equal(await endpoint("role=Read&id=user2"), "127.0.0.1:7003");
  const ids = Array.from({ length: 100 }, (_, n) => n);
  const { routes } = (await post({ ids, role: "read" })).body;
  assert.deepEqual(new Set(routes.map(({ endpoint }) => endpoint)), new Set([...replicas, "127.0.0.1:7003"]));
  assert.deepEqual((await post({ ids }, "?role=read")).body.routes, routes);
  for (const reply of [call("/v1/route?id=a&role=admin"), call("/v1/route?id=a&role=read&role=write"), post({ ids, role: "read" }, "?role=write")]) {
    assertFailure(await reply, 400, "bad_role");
  }
});

test("a Sentinel shard gives its Sentinels in place of an endpoint", async (t) => {
  const { body } = await (await serve(t, { TOPOLOGY: SENTINEL })).call("/v1/route?id=a&role=write");
  assert.deepEqual([body.endpoint, body.sentinels, body.master_name], [null, ["127.0.0.1:26379"], "main"]);
});

test("a moving id has both ends and no endpoint, and alone it is a conflict", async (t) => {
  const { call, post } = await serve(t, { TOPOLOGY: MOVING_TOPOLOGY });
  const single = await call("/v1/route?id=2&role=write");
  assertFailure(single, 409, "moving");
  const { routes } = (await post({ ids: [0, 2], role: "write" })).body;
  assert.equal(routes[0].endpoint, "127.0.0.1:7001");
  for (const { moving, from, to, primary, endpoint } of [single.body, routes[1]]) {
    assert.deepEqual([moving, from.shard, to.shard, primary, endpoint], [true, "old", "c", undefined, undefined]);
  }
  assert.deepEqual((await call("/v1/topology")).body.previous.shards, ["a", "b", "old"]);
});

test("an id in the query is exact, or refused", async (t) => {
  const { call } = await serve(t, { TOPOLOGY: SLOTS });
  for (const [query, id] of [["id=a+b%2B", "a b+"], ["id=", ""], ["idx=1&id=a=b?", "a=b?"], ["id=%EF%BB%BFa", "\ufeffa"]]) {
    assert.equal((await call(`/v1/route?${query}`)).body.id, id);
  }
  for (const query of ["", "?ID=a", "?id=a&id=a", "?id=%FF", "?id=%ED%A0%80", "?id=100%", "?id=%zz", "?id=%4"]) {
    assertFailure(await call(`/v1/route${query}`), 400, "bad_id");
  }
});

test("an id in a batch is exact, or refused with its position", async (t) => {
  const { post } = await serve(t, { TOPOLOGY: SLOTS });
  const { body } = await post('\ufeff {"ids": [ 42 ,-7, 0, 9007199254740991, "\\ud83d\\ude00", "a\\"\\n\\/", "007", "é"\r\n]}\r\n');
  assert.deepEqual(body.routes.map(({ id }) => id), ["42", "-7", "0", "9007199254740991", "😀", 'a"\n/', "007", "é"]);
  for (const id of ["9007199254740992", "1.5", "1e3", "null", "true", "{}", '["a"]', `"${"x".repeat(65537)}"`]) {
    assertFailure(await post(`{"ids": ["a", ${id}]}`), 400, "bad_id", /^ids\[1\]: /);
  }
  for (const id of ["\ud800", "\ud800a", "\ud800\ud800", "\udc00"]) {
    assertFailure(await post({ ids: ["a", id] }), 400, "bad_id", /lone surrogate at line 1 column/);
  }
  assert.equal((await post({ ids: ["x".repeat(65536)] })).status, 200);
  assert.deepEqual((await post({ ids: [] })).body.routes, []);
  const notUtf8 = Buffer.from('{"ids": ["\xff"]}', "latin1");
  for (const bad of ["", "{", "{}", '[["a"], null]', '{"ids": "a"}', '{"id": ["a"]}', '{"ids": [], "ids": []}', '{"ids": ["\t"]}', `{"ids": ${"[".repeat(100_000)}`, notUtf8]) {
    assertFailure(await post(bad), 400, "bad_body");
  }
});

test("the limits of a batch are exact, and a long body is refused before it has all arrived", async (t) => {
  const { post, url } = await serve(t, { TOPOLOGY: TWO });
  const { maxItems } = openapi.paths["/v1/route"].post.requestBody.content["application/json"].schema.properties.ids;
  assert.equal((await post({ ids: Array(maxItems).fill("a") })).body.routes.length, maxItems);
  assertFailure(await post({ ids: Array(maxItems + 1).fill("a") }), 413, "too_large", /50000 ids/);
  const full = '{"ids": ["a"]}'.padEnd(MAX_BODY);
  assert.equal((await post(full)).status, 200);
  assert.equal((await post(new Blob([full]).stream())).status, 200);

  for (const [headers, start] of [[{ "content-length": MAX_BODY + 1 }, "{"], [{}, `${full} `]]) {
    const unfinished = request(new URL("/v1/route", url), { method: "POST", headers: { authorization: `Bearer ${TOKEN}`, ...headers } });
    unfinished.write(start);
    const [{ statusCode }] = await once(unfinished, "response");
    unfinished.destroy();
    assert.equal(statusCode, 413);
  }
});

test("other methods and paths get a JSON error, and every reply has the fingerprint", async (t) => {
  const { call } = await serve(t, { TOPOLOGY: TWO });
  const { fingerprint } = (await call("/v1/topology")).body;
  for (const path of Object.keys(openapi.paths)) {
    const reply = await call(path, { method: "DELETE" });
    assertFailure(reply, 405, "method_not_allowed");
    assert.equal(reply.headers.get("allow").includes("POST"), "post" in openapi.paths[path]);
  }
  assertFailure(await call("/v1/routes"), 404, "not_found");
  for (const reply of [call("/v1/route?id=a"), call("/v1/route"), call("/healthz", { method: "HEAD" })]) {
    assert.equal((await reply).headers.get("shardwise-fingerprint"), fingerprint);
  }
});

test("no credential leaves", async (t) => {
  for (const TOPOLOGY of [WITH_SECRETS, { shards: [{ name: "a", primary: "redis://:hidden@localhost:0" }] }]) {
    const { call, post, log } = await serve(t, { TOPOLOGY });
    const replies = [call("/v1/route?id=a&role=read"), post({ ids: ["a"] }), call("/v1/topology"), call("/healthz")];
    assert.doesNotMatch(JSON.stringify([await Promise.all(replies), log]), /hidden/);
  }
});

test("with no valid topology it answers 503, and only a caller with the token learns the details", async (t) => {
  const cases = [
    [{}, {}, /none of TOPOLOGY_URL, TOPOLOGY and TOPOLOGY_KV/],
    [{ TOPOLOGY: { shards: [{ name: "a", primery: "127.0.0.1" }] } }, {}, /did you mean "primary"/],
    [{ TOPOLOGY: TWO }, { kvNamespaces: ["TOPOLOGY_KV"] }, /both/],
    [{ TOPOLOGY_KV: "text" }, {}, /TOPOLOGY_KV is wrong|KV could not be read/],
    [{ TOPOLOGY_REFRESH_SECONDS: "soon" }, { kvNamespaces: ["TOPOLOGY_KV"] }, /whole number/],
  ];
  for (const [bindings, options, cause] of cases) {
    const { call, post } = await serve(t, bindings, options);
    for (const reply of [call("/v1/route?id=a"), post({ ids: [] }), call("/v1/topology")]) {
      assertFailure(await reply, 503, "no_topology", cause);
    }
    const { status, body } = await call("/healthz", { token: "" });
    assert.deepEqual([status, body.status], [503, "unavailable"]);
    assert.doesNotMatch(body.problem, /shards/);
  }
});

test("the manual's curl lines give what it says", async (t) => {
  const { url } = await serve(t, { TOPOLOGY: TWO });
  const examples = examplesIn("docs/worker.md", "sh", "json");
  assert.ok(examples.length >= 3);
  for (const { code, output } of examples) {
    const env = { PATH: process.env.PATH, API_TOKEN: TOKEN };
    assert.deepEqual(JSON.parse(await run("sh", ["-c", code.replace("127.0.0.1:8787", url.host)], { env })), JSON.parse(output));
  }
});

test("the Worker keeps to its size", () => {
  assert.ok(gzipSync(Buffer.concat(BUILT_WORKER.map((file) => readFileSync(file)))).length <= 200_000);
});

test("the tests above met every reply in the OpenAPI file", () => {
  assert.deepEqual([...unmet], []);
});
