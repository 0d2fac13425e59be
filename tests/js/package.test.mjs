import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { bkdr } from "../../benches/js/plain-router.mjs";
import { hash, InvalidTopologyError, MOVING, Router, validate } from "../../pkg/index.js";
import { MOVING_TOPOLOGY, pair, run, seeded, SENTINEL, SLOTS, THREE, TWO, WITH_SECRETS } from "./support.mjs";

const router = new Router(THREE);
const LIMIT = 65536;

test("text of every length and alphabet hashes as the definition says, lone surrogates included", () => {
  const random = seeded(1);
  for (const [first, count] of [[0, 0x80], [0, 0x81], [0, 0x100], [0, 0x10000], [0xd7f0, 0x820]]) {
    for (let length = 0; length < 300; length++) {
      const id = String.fromCharCode(...Array.from({ length }, () => first + random(count)));
      assert.equal(hash(id), bkdr(id));
      assert.equal(router.route(id).index, bkdr(id) % 3);
    }
  }
  assert.notEqual(hash("\ud800"), hash("\ufffd"));
});

test("integers route as their decimal text, and other values are refused", () => {
  for (const id of [0, -0, 42, -7, Number.MAX_SAFE_INTEGER, 9007199254740993n, 10n ** 30n]) {
    assert.deepEqual(router.route(id), router.route(String(id)));
  }
  for (const id of [2 ** 53, 1.5, NaN, Infinity, null, undefined, true, {}, ["a"], Symbol("a"), Buffer.from("a")]) {
    assert.throws(() => router.route(id), TypeError);
    assert.throws(() => hash(id), TypeError);
    assert.throws(() => router.routeMany(["a", id]), { name: "TypeError", message: /^ids\[1\]: / });
  }
  assert.throws(() => router.routeMany("abc"), TypeError);
  assert.throws(() => router.routeLines("abc"), TypeError);
  assert.throws(() => router.routeLines(new Uint16Array(2)), TypeError);
});

test("the limit of an id is exact, in bytes of UTF-8", () => {
  for (const id of ["x".repeat(LIMIT), "é".repeat(LIMIT / 2), "😀".repeat(LIMIT / 4)]) {
    assert.equal(hash(id), bkdr(id));
    assert.deepEqual([...router.routeLines(Buffer.from(`a\n${id}`))], [...router.routeMany(["a", id])]);
    assert.throws(() => hash(`${id}x`), RangeError);
    assert.throws(() => router.route(`${id}x`), RangeError);
    assert.throws(() => router.routeLines(Buffer.from(`a\n${id}x`)), { name: "RangeError", message: /^line 2: / });
  }
});

test("both batches agree with single routes, however the lines end", () => {
  const random = seeded(2);
  const ids = Array.from({ length: 30_000 }, (_, n) => `${["", " ", "用户", "\t", "x".repeat(70)][random(5)]}${n}`);
  const text = `\ufeff${ids.map((id) => id + ["\n", "\r\n", "\r", "\n\n"][random(4)]).join("")}`;
  for (const topology of [THREE, SLOTS, MOVING_TOPOLOGY]) {
    const router = new Router(topology);
    const expected = Uint16Array.from(ids, (id) => router.route(id).index ?? MOVING);
    assert.deepEqual(router.routeMany(ids), expected);
    assert.deepEqual(router.routeLines(Buffer.from(text)), expected);
    assert.deepEqual(router.routeLines(new TextEncoder().encode(text.trimEnd()).buffer), expected);
  }
  assert.equal(router.routeLines(Buffer.from("7\n".repeat(200_000))).length, 200_000);
  assert.deepEqual(router.routeLines(new Uint8Array()), new Uint16Array());
  assert.throws(() => router.routeLines(Buffer.from("a\n\nb\xff\n", "latin1")), /line 3: the id is not UTF-8/);
});

test("a moving id has both ends and no server of its own", () => {
  const moving = new Router(MOVING_TOPOLOGY);
  const ids = ["0", "1", "2"];
  assert.deepEqual(moving.route("0"), router.route("0"));
  assert.deepEqual(moving.route("2"), { id: "2", hash: 50, moving: true, from: moving.shards[3], to: moving.shards[2] });
  assert.equal(moving.shards[3].shard, "old");
  assert.deepEqual([...moving.routeMany(ids)], [0, 1, MOVING]);
  assert.equal(moving.shards[MOVING], undefined);
});

test("a Sentinel shard gives its Sentinels, and no result gives a credential", () => {
  const { primary, sentinels, master_name } = new Router(SENTINEL).route("a");
  assert.deepEqual([primary, sentinels, master_name], [null, ["127.0.0.1:26379"], "main"]);
  const secret = new Router(WITH_SECRETS);
  assert.equal(secret.route("a").primary, "rediss://localhost:7001");
  const refused = validate({ shards: [{ name: "a", primary: "redis://:hidden@localhost:0" }] });
  assert.doesNotMatch(JSON.stringify([secret, secret.route("a"), refused]), /hidden/);
});

test("text as people save it gives the same router as the object", () => {
  const text = `\ufeff${JSON.stringify(THREE, null, 2).replaceAll("\n", "\r\n")}`;
  assert.deepEqual(new Router(text).summary, router.summary);
  assert.deepEqual([router.summary.shards, router.summary.read_nodes, router.summary.write_nodes], [3, 3, 3]);
  assert.throws(() => new Router(Buffer.from(text)), /"utf8"/);
  assert.throws(() => new Router(), TypeError);
});

test("an invalid topology is an Error that carries every problem", () => {
  const bad = { shards: [{ name: "a", primary: "127.0.0.1:0" }, { ...pair("b", 7003), replica: [] }] };
  const paths = ["$.shards[0].primary", "$.shards[1].replica"];
  for (const [source, line] of [[JSON.stringify(bad, null, 1), 5], [bad, undefined]]) {
    const { valid, problems } = validate(source);
    assert.deepEqual([valid, problems.map(({ path }) => path), problems[0].line], [false, paths, line]);
    assert.throws(() => new Router(source), InvalidTopologyError);
    assert.throws(() => new Router(source), { name: "InvalidTopologyError", message: /2 problems/, problems });
  }
  assert.throws(() => new Router(bad), { message: /primary: the port/ });
  for (const source of ["", "[".repeat(100_000), "null", null, []]) assert.equal(validate(source).valid, false);
  assert.deepEqual(validate(TWO), { valid: true, problems: [], warnings: [] });
  const skewed = { shards: Array.from({ length: 131 }, (_, n) => pair(`s${n}`, 7000 + 2 * n)) };
  assert.match(validate(skewed).warnings[0].cause, /spreads ids badly/);
});

test("routers stay apart as memory grows, and a freed one refuses", () => {
  const before = router.route("user1");
  const large = new Router({ shards: Array.from({ length: 2048 }, (_, n) => pair(`s${n}`, 7000 + 2 * n)) });
  assert.equal(large.route("user1").index, hash("user1") % 2048);
  large.free();
  large.free();
  assert.throws(() => large.route("a"), /freed/);
  assert.throws(() => large.routeLines(new Uint8Array()), /freed/);
  assert.throws(() => before.replicas.push("127.0.0.1:1"), TypeError);
  assert.deepEqual(router.route("user1"), before);
});

test("memory stays flat over a million calls", async () => {
  const script = `
    import { Router, validate } from "./pkg/index.js";
    const topology = ${JSON.stringify(THREE)}, router = new Router(topology);
    function used(calls) {
      for (let n = 0; n < calls; n++) {
        router.route(n % 2 ? "user" + n : "用户" + n);
        if (n % 100) continue;
        router.routeLines(Buffer.from("a\\nb"));
        try { router.routeLines(Uint8Array.of(255)); } catch {}
        validate("{");
        new Router(topology).free();
      }
      gc();
      gc();
      const { heapUsed, external } = process.memoryUsage();
      return heapUsed + external;
    }
    console.log(-used(100_000) + used(1_000_000));`;
  const growth = Number(await run(process.execPath, ["--expose-gc", "--input-type=module", "--eval", script]));
  assert.ok(growth < 500_000, `it grew by ${growth} bytes`);
});

test("the package has the crate's version, and keeps to its size", () => {
  const { version } = JSON.parse(readFileSync("pkg/package.json", "utf8"));
  assert.ok(readFileSync("Cargo.toml", "utf8").includes(`\nversion = "${version}"`));
  assert.ok(gzipSync(readFileSync("pkg/shardwise.wasm"), { level: 9 }).length <= 80_000);
});
