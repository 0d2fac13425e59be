// Upstash's own clients, with their default settings, on a real proxy: in Node, and in the example Worker in workerd.
import { Ratelimit } from "@upstash/ratelimit";
import { Redis } from "@upstash/redis";
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, describe, test } from "node:test";
import { startWorker } from "../../scripts/workerd.mjs";
import { direct, FULL_TOKEN, READ_TOKEN, startDeployment } from "./proxy.mjs";
import { run, seeded, temporaryFolder, until } from "./support.mjs";

const EXAMPLE = "examples/upstash-worker";
const { keys } = JSON.parse(readFileSync(`${EXAMPLE}/topology.json`, "utf8"));
const ids = Array.from({ length: 300 }, (_, n) => `${["user", "用户", ""][n % 3]}${n * 7919}`);

const deployment = await startDeployment({ keys: [...keys, "*:<id>"] });
after(deployment.stop);
const { url } = await deployment.startProxy();
const redis = new Redis({ url, token: FULL_TOKEN });

describe("@upstash/redis", () => {
  test("gets back each kind of value that it stores", async () => {
    for (const value of ["OK", "用户 😀", "", 42, 1.5, true, { a: [1, null, '"'] }]) {
      assert.equal(await redis.set("value:user1", value, { ex: 100 }), "OK");
      assert.deepEqual(await redis.mget("value:user1", "value:user2"), [value, null]);
    }
    await redis.hset("hash:user2", { name: "Bo", cart: [1, 2] });
    assert.deepEqual({ ...(await redis.hgetall("hash:user2")) }, { name: "Bo", cart: [1, 2] });
    await redis.zadd("scores:user1", { score: 1.5, member: "a" }, { score: 2, member: "b" });
    assert.deepEqual(await redis.zrange("scores:user1", 0, -1, { withScores: true }), ["a", 1.5, "b", 2]);
    const entry = await redis.xadd("log:user1", "*", { step: "one" });
    assert.equal((await redis.xrange("log:user1", "-", "+"))[entry].step, "one");
    assert.deepEqual([await redis.type("log:user1"), await redis.ping()], ["stream", "PONG"]);
  });

  test("sends calls for many ids in one request, and only the bad one fails", async () => {
    const before = redis.pipelineCounter;
    const calls = [...ids.map((id, n) => redis.incrby(`auto:${id}`, n)), redis.incr("unplaced")];
    const outcomes = await Promise.allSettled(calls);
    assert.match(outcomes.pop().reason.message, /no rule places the key/);
    assert.deepEqual(outcomes.map(({ value }) => value), [...ids.keys()]);
    assert.equal(redis.pipelineCounter, before + 1);
  });

  test("scans every shard", async () => {
    await redis.mset(Object.fromEntries(ids.map((id) => [`scan:${id}`, 1])));
    let [cursor, found] = ["0", []];
    do {
      const page = await redis.scan(cursor, { match: "scan:*", count: 100 });
      [cursor, found] = [page[0], [...found, ...page[1]]];
    } while (cursor !== "0");
    assert.deepEqual(new Set(found), new Set(ids.map((id) => `scan:${id}`)));
  });

  test("runs pipelines, transactions and scripts", async () => {
    assert.deepEqual(await redis.pipeline().set("p:user1", 1).incr("p:user2").get("p:user1").exec(), ["OK", 1, 1]);
    assert.deepEqual(await redis.multi().set("t:user1", 1).incr("t:user1").exec(), ["OK", 2]);
    await assert.rejects(redis.multi().incr("t:user1").incr("t:user2").exec(), /more than one id/);
    const script = redis.createScript("return {redis.call('SET', KEYS[1], ARGV[1]), redis.call('INCR', KEYS[1])}");
    for (const id of ["user1", "user2"]) assert.deepEqual(await script.exec([`s:${id}`], ["6"]), ["OK", 7]);
  });

  test("names the cause when its token will not do", async () => {
    await assert.rejects(new Redis({ url, token: "wrong" }).get("a:user1"), /WRONGPASS/);
    await assert.rejects(new Redis({ url, token: READ_TOKEN }).set("a:user1", 1), /READONLY/);
  });
});

describe("@upstash/ratelimit", () => {
  const limiters = {
    "a fixed window": Ratelimit.fixedWindow(5, "3650 d"),
    "a sliding window": Ratelimit.slidingWindow(5, "3650 d"),
    "a token bucket": Ratelimit.tokenBucket(5, "3650 d", 5),
  };
  for (const [name, limiter] of Object.entries(limiters)) {
    test(`lets exactly its limit through ${name}, and resets it`, async () => {
      const ratelimit = new Ratelimit({ redis, limiter });
      for (const id of ["user1", "user2", "127.0.0.1", "::1"]) {
        const verdicts = await Promise.all(Array.from({ length: 12 }, () => ratelimit.limit(id)));
        assert.equal(verdicts.filter(({ success }) => success).length, 5);
        assert.equal((await ratelimit.getRemaining(id)).remaining, 0);
        await ratelimit.resetUsedTokens(id);
        assert.equal((await ratelimit.getRemaining(id)).remaining, 5);
      }
    });
  }

  test("is refused the options that need a key which all ids share", async () => {
    for (const option of ["dynamicLimits", "enableProtection"]) {
      const ratelimit = new Ratelimit({ redis, limiter: limiters["a fixed window"], [option]: true });
      await assert.rejects(ratelimit.limit("user1"), /more than one id/);
    }
  });
});

test("the example Worker counts and limits exactly while a shard is added", async (t) => {
  const growing = await startDeployment({ keys });
  t.after(growing.stop);
  const proxy = await growing.startProxy();
  const built = temporaryFolder();
  await run("wrangler", ["deploy", "--dry-run", "--config", `${EXAMPLE}/wrangler.toml`, "--outdir", built]);
  const worker = await startWorker({
    files: [join(built, "index.js")],
    bindings: { UPSTASH_REDIS_REST_URL: proxy.url, UPSTASH_REDIS_REST_TOKEN: FULL_TOKEN },
  });
  t.after(worker.stop);

  const LIMIT = 100;
  const answers = new Map(ids.map((id) => [id, []]));
  let total = 0;
  async function visit(id) {
    const response = await fetch(new URL(`/?id=${encodeURIComponent(id)}`, worker.url));
    const body = await response.text();
    assert.ok([200, 429].includes(response.status), body);
    answers.get(id).push(JSON.parse(body));
    total++;
  }
  const spent = ids.slice(0, 6);
  for (const id of spent) await Promise.all(Array.from({ length: LIMIT + 3 }, () => visit(id)));

  let isDone = false;
  async function keepVisiting(_, seed) {
    for (const random = seeded(seed + 1); !isDone; ) await visit(ids[random(ids.length)]);
  }
  const visitors = Promise.all(Array.from({ length: 8 }, keepVisiting));
  const moreVisits = (goal = total + 300) => until("more visits", () => total >= goal);
  async function grow() {
    await moreVisits();
    await growing.addShard();
    const before = total;
    await growing.shardwise(["migrate", "--yes", "--rate", "300"]);
    t.diagnostic(`${total - before} visits during the migration`);
    assert.ok(total > before);
    await moreVisits();
  }
  await Promise.all([visitors, grow().finally(() => (isDone = true))]);
  await Promise.all(spent.map(visit));

  // A write that was lost or made twice would repeat or skip a number.
  const stored = await new Redis({ url: proxy.url, token: READ_TOKEN }).mget(ids.map((id) => `visits:${id}`));
  for (const [index, all] of [...answers.values()].entries()) {
    const counts = Array.from({ length: Math.min(all.length, LIMIT) }, (_, n) => n + 1);
    const sorted = (number) => all.filter(({ error }) => !error).map(number).sort((a, b) => a - b);
    assert.deepEqual(sorted(({ visits }) => visits), counts);
    assert.deepEqual(sorted(({ remaining }) => LIMIT - remaining), counts);
    assert.equal(stored[index] ?? 0, counts.length);
  }
  const moved = await direct(growing.servers[2], "KEYS", "visits:*");
  assert.ok(moved.length > 50 && spent.some((id) => moved.includes(`visits:${id}`)), `${moved}`);
});
