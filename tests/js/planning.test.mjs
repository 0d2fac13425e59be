// shardwise/planning, held against the CLI and against routing.
import assert from "node:assert/strict";
import { createReadStream, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { InvalidTopologyError, Router } from "../../pkg/index.js";
import { analyze, explain, ID_KINDS, listIds, plan, sweep, Tally, withoutCredentials } from "../../pkg/planning.js";
import {
  CLI,
  MOVING_TOPOLOGY,
  pair,
  run,
  seeded,
  SLOTS,
  temporaryFolder,
  THREE,
  TWO,
  WITH_SECRETS,
} from "./support.mjs";

const cwd = temporaryFolder();
const save = (name, contents) => (writeFileSync(join(cwd, name), contents), join(cwd, name));
const cli = async (...args) => JSON.parse(await run(CLI, ["--json", ...args], { cwd }));
save("topology.json", JSON.stringify(SLOTS));

test("each generator's distribution and sweep are the CLI's", async () => {
  for (const generate of ID_KINDS) {
    const ids = { generate, count: 60_001, seed: 7, prefix: "用-", start: 2n ** 60n };
    const flags = Object.entries(ids).flatMap(([name, value]) => [`--${name}`, String(value)]);
    const expected = await cli("analyze", ...flags, "--sweep");
    assert.deepEqual({ ...analyze(SLOTS, ids), sweep: sweep(ids), counts: expected.counts, warnings: [] }, expected);
    assert.equal(new Set(listIds(ids)).size, ids.count);
    assert.deepEqual(analyze(SLOTS, listIds(ids)), analyze(SLOTS, ids));
  }
});

test("any list of ids is counted where the router sends it", () => {
  const random = seeded(3);
  const ids = Array.from(
    { length: 5000 },
    (_, n) => [n, BigInt(n), `用户${n}`, `\ud800${n}`, "x".repeat(n % 99)][random(5)],
  );
  const indices = new Router(SLOTS).routeMany(ids);
  const counts = [0, 1, 2].map((shard) => indices.filter((index) => index === shard).length);
  assert.deepEqual(
    analyze(SLOTS, ids.values()).shards.map(({ count }) => count),
    counts,
  );
  assert.deepEqual(analyze(TWO, new Set(["a", " b", "用\u3000"])).padded, { count: 2, examples: [" b", "用\u3000"] });
  assert.equal(analyze(TWO, []).verdict, "too_few");
});

test("a file gives the same ids however it is saved or cut into chunks", async () => {
  const ids = Array.from({ length: 20_000 }, (_, n) => `00${n}用`);
  const csv = `\ufeffOrders\r\n\r\ntotal;User ID\r\n${ids.map((id) => `"9;50";${id}\r\n`).join("")}1;\r\n`;
  const utf16 = Buffer.from(csv, "utf16le");
  for (const contents of [csv, Buffer.from(csv), utf16, Buffer.from(utf16).swap16()]) {
    assert.deepEqual(listIds({ contents, column: "user_id", onNotes() {} }), ids);
    const tally = new Tally({ topology: THREE });
    const notes = await tally.read(createReadStream(save("ids.csv", contents), { highWaterMark: 4099 }), { column: 2 });
    assert.deepEqual([notes.header, notes.rows_without_id, notes.warnings[0].code], ["User ID", 1, "no_id"]);
    assert.deepEqual(tally.report().distribution, analyze(THREE, ids));
  }
  assert.deepEqual(listIds({ contents: "a,1\nb,2", format: "lines" }), ["a,1", "b,2"]);
});

test("warnings and a guessed header reach the caller, or else the console", (t) => {
  const warn = t.mock.method(console, "warn", () => {});
  const contents = "user_id\n1007\nNULL\n1014\n";
  const notes = [];
  assert.deepEqual(listIds({ contents, onNotes: (it) => notes.push(it) }), ["1007", "1014"]);
  const message = 'line 3: "NULL" marks a missing value, so it is left out';
  const warnings = [{ code: "null", line: 3, count: 1, left_out: true, message }];
  assert.deepEqual([notes, warn.mock.callCount()], [[{ header: "user_id", rows_without_id: 0, warnings }], 0]);
  assert.equal(analyze(TWO, { contents }).total, 2);
  assert.match(warn.mock.calls.map((call) => call.arguments).join(), /is read as the header.*missing value/);
  assert.deepEqual(listIds({ contents, header: false }), ["user_id", "1007", "1014"]);
  assert.deepEqual(listIds({ contents: "admin\n1007\n", format: "csv", header: false }), ["admin", "1007"]);
});

test("bad input gets an error that names the cause", () => {
  const refuses = (ids, error) => assert.throws(() => analyze(TWO, ids), error);
  refuses({ contents: "id,city\n1,x\n2,y\n" }, { name: "IdFileError", code: "column_needed", columns: ["id", "city"] });
  refuses({ contents: "id,city\n1,x\n", column: "user" }, { code: "no_such_column" });
  refuses({ contents: "ant\nbee\nelk\n", format: "csv" }, { code: "unclear_header" });
  refuses({ contents: Uint8Array.of(97, 10, 0xe9, 10) }, { code: "bad_file", message: /^line 2: / });
  refuses({ contents: Uint8Array.of(0xff, 0xfe, 97) }, { code: "bad_file" });
  refuses({ contents: Buffer.from("1007\n", "utf16le") }, { code: "bad_file", message: /no byte order mark/ });
  refuses({ contents: Buffer.from("\ufeff1\n\ud800a", "utf16le") }, { code: "bad_file", message: /^line 2 holds half/ });
  refuses({ contents: " id\n----\n  7\n" }, { code: "not_plain_ids", message: /psql --csv/ });
  refuses(["a", 1.5], { name: "TypeError", message: /^ids\[1\]: / });
  refuses(["x".repeat(70_000)], RangeError);
  for (const ids of ["a\nb", Buffer.from("a"), null, {}, { contents: 1 }, { contents: "", format: "xlsx" }])
    refuses(ids, TypeError);
  for (const setting of [{ generate: "guid" }, { count: -1 }, { count: 2 ** 32 }, { seed: 0.5 }, { start: -1n }]) {
    refuses({ generate: "uuid", ...setting }, RangeError);
  }
  for (const most of [1, 1025]) assert.throws(() => sweep([], most), RangeError);
  assert.throws(() => analyze({ shards: [] }, []), InvalidTopologyError);
});

test("a plan is the CLI's, and its sample is what the moving topology moves", async () => {
  const next = { shards: [THREE.shards[0], THREE.shards[2], { ...pair("d", 7007), weight: 2.5 }] };
  const ids = listIds({ generate: "email", count: 5000 });
  const files = ["--to", save("next.json", JSON.stringify(next)), "--ids", save("ids.txt", ids.join("\n"))];
  for (const rebalance of [false, true]) {
    const { topology, ...report } = plan(SLOTS, next, { rebalance, ids });
    const expected = await cli("plan", ...files, ...(rebalance ? ["--rebalance"] : []));
    assert.deepEqual(report, expected);
    const router = new Router(topology);
    assert.equal(ids.filter((id) => router.route(id).moving).length, report.sample.moved);
  }
  assert.throws(() => plan(MOVING_TOPOLOGY, TWO), { name: "PlanError", message: /still moving/ });
  assert.throws(() => plan(TWO, { shards: [pair("z", 7001)] }), { name: "PlanError", message: /identity/ });
  for (const invalid of ["{", { shards: [] }]) assert.throws(() => plan(TWO, invalid), InvalidTopologyError);
});

test("the arithmetic adds up, and credentials come out of valid text only", () => {
  assert.equal(explain(THREE, "user2").slot, 357031099 % 3);
  const { hash, base, row, row_length: length, mix, slot } = explain(SLOTS, "user2");
  assert.deepEqual([row, slot], [hash % base, row * length + Math.floor((mix * length) / 2 ** 32)]);
  assert.deepEqual(withoutCredentials(WITH_SECRETS).shards, [{ name: "a", primary: "rediss://localhost:7001/3" }]);
  assert.doesNotMatch(JSON.stringify(withoutCredentials(WITH_SECRETS)), /hidden/);
  const stripped = (primary) => JSON.stringify(withoutCredentials({ shards: [{ name: "a", primary }] }));
  assert.doesNotMatch(stripped("localhost:7001,password=hidden"), /hidden/);
  assert.doesNotMatch(stripped("redis://localhost?password=hidden"), /hidden/);
  assert.throws(() => stripped("redis://localhost#hidden"), InvalidTopologyError);
});
