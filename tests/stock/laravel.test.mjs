// A job that the proxy refuses must not look queued. phpredis makes that hard: it turns an error with the code ERR into
// `false`, which Laravel ignores, and it raises no error that is the reply to EXEC, but may hang on it.
import assert from "node:assert/strict";
import { test } from "node:test";
import { run } from "../js/support.mjs";
import { startProxied } from "./parity/sites.mjs";

const RULES = ["whole:<id>:*", "by-key:queues:<id>", "by-queue:queues:<id>:*", "by-queue:queues:<id>"];
const ONE_QUEUE = ["push", "bulk", "transaction"];
const TWO_QUEUES = ["transaction over two queues", "pipelined transaction over two queues"];
const REFUSALS = [
  { why: "no rule places its keys", prefix: "unplaced:", ways: [...ONE_QUEUE, "later"], code: "REFUSED" },
  { why: "a queue's keys have two ids", prefix: "by-key:", ways: ONE_QUEUE, code: "CROSSSLOT" },
  { why: "the queues have two ids", prefix: "by-queue:", ways: TWO_QUEUES, code: "CROSSSLOT" },
];

test("Laravel hears of each job that the proxy refuses", async (t) => {
  const site = await startProxied(RULES);
  const options = { env: { ...process.env, PORT: site.port }, timeout: 15_000 };
  const push = (prefix, way) =>
    run("php", ["tests/stock/frameworks/laravel/push-once.php", prefix, way], options).catch((error) => {
      throw error.killed ? new Error("it hangs") : error;
    });
  const keys = async (prefix) => (await Promise.all(site.servers.map((server) => server.ask("KEYS", `${prefix}*`)))).join("").trim();

  for (const [at, way] of [...ONE_QUEUE, "later", ...TWO_QUEUES].entries()) {
    await t.test(`${way} works with one id`, async () => {
      assert.match(await push(`whole:${at}:`, way), /^returned/);
      assert.notEqual(await keys(`whole:${at}:`), "");
    });
  }
  for (const { why, prefix, ways, code } of REFUSALS) {
    for (const way of ways) {
      await t.test(`${way} raises ${code} if ${why}`, async () => {
        assert.match(await push(prefix, way), new RegExp(`^raised ${code} `));
        assert.equal(await keys(prefix), "");
      });
    }
  }
});
