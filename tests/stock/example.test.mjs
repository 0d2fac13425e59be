import assert from "node:assert/strict";
import { test } from "node:test";
import { run } from "../js/support.mjs";
import { Deployment, startServers } from "./deployment.mjs";

test("the ioredis example and the Rust client count the same visits, before and after growth", async () => {
  const deployment = new Deployment();
  const shard = async (name) => ({ name, primary: (await startServers(0))[0].address });
  const [a, b] = [await shard("a"), await shard("b")];
  deployment.write("topology.json", JSON.stringify({ keys: ["visits:<id>"], shards: [a] }));
  const [{ address }] = await deployment.startProxy("--listen", "127.0.0.1:0");
  const env = { ...process.env, REDIS_URL: `redis://${address}` };

  const visit = (earlier) => Promise.all(["user1", "user2", "用户😀"].map(async (id) => {
    assert.equal(await run("node", ["examples/ioredis.mjs", id], { env }), `${earlier + 1}\n`);
    assert.equal(JSON.parse(await deployment.shardwise("--json", "exec", id, "INCR", `visits:${id}`)).ok, earlier + 2);
  }));
  await visit(0);
  deployment.edit(({ shards }) => shards.push(b));
  await deployment.shardwise("migrate", "--yes");
  await visit(2);
});
