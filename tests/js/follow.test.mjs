// The Worker in workerd, following a stand-in for a proxy's /v1/topology.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { assertFailure, behind, serve } from "./api.mjs";
import { seeded, THREE, TWO, until } from "./support.mjs";

const PROXY_TOKEN = "hidden-proxy-token";
const at = (epoch, topology = TWO, deployment = "shop") => ({ deployment, epoch, ...topology });

/** It gives `proxy.reply`, which is a topology, a status, or a function of the response. */
async function startProxy(t, reply) {
  const proxy = { reply, reads: 0 };
  const server = createServer(({ url, headers }, response) => {
    proxy.reads++;
    const reply = url !== "/v1/topology" ? 404 : headers.authorization !== `Bearer ${PROXY_TOKEN}` ? 401 : proxy.reply;
    if (typeof reply === "function") reply(response);
    else if (typeof reply === "number") response.writeHead(reply, { location: "/v1/topology" }).end();
    else response.end(JSON.stringify(reply));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const stop = () => server.close().closeAllConnections();
  t.after(stop);
  return Object.assign(proxy, { url: `http://127.0.0.1:${server.address().port}/v1/topology`, stop });
}

// The real Worker, with a clock that a request's header moves on.
const files = behind(`
  import worker from "./index.js";
  const now = Date.now;
  let skipped = 0;
  Date.now = () => now() + skipped;
  export default {
    fetch(request, env) {
      skipped += 1000 * request.headers.get("seconds-later");
      return worker.fetch(request, env);
    },
  };`);

async function follow(t, proxy, bindings) {
  const worker = await serve(t, { TOPOLOGY_URL: proxy.url, TOPOLOGY_TOKEN: `${PROXY_TOKEN}\n`, ...bindings }, { files });
  const route = (seconds = 0) => worker.call("/v1/route?id=a", { headers: { "seconds-later": seconds } });
  const epoch = async (seconds) => (await route(seconds)).headers.get("shardwise-epoch");
  const problem = async () => (await worker.call("/v1/topology")).body.problem;
  return { ...worker, route, epoch, problem };
}

test("it follows the proxy, and every reply has the epoch", async (t) => {
  const proxy = await startProxy(t, at(1));
  const { call, post, epoch } = await follow(t, proxy);
  assert.deepEqual([await epoch(), await epoch(), proxy.reads], ["1", "1", 1]);
  proxy.reply = at(2, THREE);
  assert.equal(await epoch(5), "1");
  await until("the new epoch", async () => (await epoch()) === "2");
  const { body } = await call("/v1/topology");
  assert.deepEqual([body.deployment, body.epoch, body.shards, body.problem], ["shop", 2, 3, undefined]);
  for (const reply of [post({ ids: ["a"] }), call("/v1/route"), call("/v1/other"), call("/healthz"), call("/v1/topology", { token: "" })]) {
    assert.equal((await reply).headers.get("shardwise-epoch"), "2");
  }
  proxy.reply = at(3, THREE);
  await epoch(5);
  await until("an epoch that changes no route", async () => (await epoch()) === "3");
});

test("a topology from a variable has an epoch only if its file does", async (t) => {
  for (const [TOPOLOGY, header] of [[TWO, null], [at(7), "7"]]) {
    const { body, headers } = await (await serve(t, { TOPOLOGY })).call("/v1/topology");
    assert.deepEqual([body.deployment, body.epoch, headers.get("shardwise-epoch")], [TOPOLOGY.deployment, TOPOLOGY.epoch, header]);
  }
});

test("requests neither wait for a read nor each start one", async (t) => {
  const proxy = await startProxy(t, at(1));
  const { route, post, epoch } = await follow(t, proxy);
  await route();
  const held = [];
  proxy.reply = (response) => held.push(response);
  const start = performance.now();
  const replies = [await route(5), ...(await Promise.all(Array.from({ length: 40 }, (_, n) => (n % 2 ? route() : post({ ids: [n] })))))];
  // A request that had waited would have met the deadline, and would name that problem.
  for (const { status, headers } of replies) assert.deepEqual([status, headers.get("shardwise-problem")], [200, null]);
  await until("the read", () => held.length > 0);
  assert.ok(held.length <= 1 + (performance.now() - start) / 1000);
  proxy.reply = at(2);
  for (const response of held) response.end(JSON.stringify(at(2)));
  await until("the new epoch", async () => (await epoch()) === "2");
});

test("it never goes back to an older epoch, even once its own has expired", async (t) => {
  const proxy = await startProxy(t, at(5, THREE));
  const { route, epoch, problem } = await follow(t, proxy);
  await route();
  proxy.reply = at(4);
  await route(5);
  assert.match(await until("the problem", problem), /older topology: its epoch is 4, and this Worker has served 5/);
  assert.equal(await epoch(), "5");
  assertFailure(await route(30), 503, "no_topology", /older topology/);
  proxy.reply = TWO;
  assertFailure(await route(30), 503, "no_topology", /no epoch/);
  proxy.reply = at(5, THREE);
  assert.deepEqual([await epoch(1), await problem()], ["5", undefined]);
});

test("over any order of replies, each deployment's epoch only rises", async (t) => {
  const proxy = await startProxy(t);
  const { route } = await follow(t, proxy);
  const [random, newest] = [seeded(1), { shop: 0, blog: 0 }];
  for (let step = 0; step < 80; step++) {
    const [deployment, epoch] = [random(2) ? "shop" : "blog", random(10) + (step >> 2)];
    proxy.reply = at(epoch, TWO, deployment);
    assert.equal((await route(30)).headers.get("shardwise-epoch"), epoch < newest[deployment] ? null : String(epoch));
    newest[deployment] = Math.max(newest[deployment], epoch);
  }
});

test("cut off, it says so in every reply, and then refuses", async (t) => {
  const proxy = await startProxy(t, at(1));
  const { call, post, route, problem, log } = await follow(t, proxy);
  await route();
  proxy.stop();
  await route(5);
  assert.match(await until("the problem", problem), /the connection failed/);
  const { status, headers } = await route();
  assert.deepEqual([status, headers.get("shardwise-problem")], [200, "TOPOLOGY_URL could not be read"]);
  assert.equal((await call("/healthz")).body.status, "degraded");
  await until("the log", () => log.some((line) => line.includes("since TOPOLOGY_URL could not be read")));

  for (const reply of [await route(25), await post({ ids: ["a"] })]) assertFailure(reply, 503, "no_topology", /connection failed/);
  assert.equal((await call("/healthz")).body.status, "unavailable");
});

test("an isolate that slept through a migration does not answer from before it", async (t) => {
  const proxy = await startProxy(t, at(1));
  const { epoch } = await follow(t, proxy);
  await epoch();
  proxy.reply = at(2, THREE);
  assert.equal(await epoch(30), "2");
});

test("a version that is rolled back to serves the proxy's topology or none, and never one that it captured", async (t) => {
  const proxy = await startProxy(t, 503);
  const { route, epoch } = await follow(t, proxy, { TOPOLOGY: at(1) });
  assertFailure(await route(), 503, "no_topology", /knows no topology/);
  proxy.reply = at(2, THREE);
  assert.equal(await epoch(1), "2");
});

test("each way that the proxy fails is named, and it recovers", async (t) => {
  const proxy = await startProxy(t);
  const { route, epoch } = await follow(t, proxy);
  let abandoned;
  const cases = [
    [500, /the status is 500/],
    [302, /redirects/],
    [{ shards: [] }, /not valid/],
    [(response) => response.end("<html>"), /not valid/],
    [(response) => response.write("{", () => sleep(50).then(() => response.destroy())), /cut short/],
    [(response) => (response.write("{"), (abandoned = once(response, "close"))), /no answer in time/],
  ];
  for (const [reply, cause] of cases) {
    Object.assign(proxy, { reply, reads: 0 });
    assertFailure(await route(1), 503, "no_topology", cause);
    assert.equal(proxy.reads, 1);
  }
  await abandoned;
  proxy.reply = at(1);
  assert.equal(await epoch(1), "1");
});

test("each wrong setting is named, and no credential leaves", async (t) => {
  const proxy = await startProxy(t, at(1));
  const cases = [
    [{ TOPOLOGY_TOKEN: undefined }, /secret put TOPOLOGY_TOKEN/],
    [{ TOPOLOGY_TOKEN: "hidden-but-wrong" }, /refuses TOPOLOGY_TOKEN/],
    [{ TOPOLOGY_TOKEN: "hidden\nline" }, /TOPOLOGY_TOKEN is wrong/],
    [{ TOPOLOGY_URL: proxy.url.replace("/v1/topology", "/?hidden") }, /ends in \/v1\/topology/],
    [{ TOPOLOGY_URL: proxy.url.replace("http://", "") }, /TOPOLOGY_URL is wrong/],
    [{ TOPOLOGY_URL: proxy.url.replace("http://", "redis://:hidden@") }, /TOPOLOGY_URL is wrong/],
    [{ TOPOLOGY_MAX_AGE_SECONDS: "1m" }, /whole number/],
    [{ TOPOLOGY_REFRESH_SECONDS: 60 }, /must be more than TOPOLOGY_REFRESH_SECONDS/],
  ];
  for (const [bindings, cause] of cases) {
    const { route, log } = await follow(t, proxy, bindings);
    const reply = await route();
    assertFailure(reply, 503, "no_topology", cause);
    assert.doesNotMatch(JSON.stringify([reply.body, [...reply.headers], log]), /hidden/);
  }
});
