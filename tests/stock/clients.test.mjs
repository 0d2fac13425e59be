// Client libraries with their default settings, side by side through one proxy, a migration and two failovers.
//
// Each program in clients/ takes the proxy's port and an id, and repeats one workload until it is killed. It increments
// counters in a pipeline over 16 other ids, in a transaction and in a script. It pushes the script's count to a list on
// which it also blocks, and publishes it to a channel to which it has subscribed once. It prints what it gets, as in
// "transaction 7 7", or "error" and the cause. So if nothing is lost or repeated, the lines of each kind count 1, 2, 3.
import assert from "node:assert/strict";
import { globSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { test } from "node:test";
import { CLI, jsonLines, run, until } from "../js/support.mjs";
import { compileJava, Deployment, Program, startSentinels, startServers } from "./deployment.mjs";

const FOLDER = resolve("tests/stock/clients");
const WORKLOAD = ["pipeline", "transaction", "script", "pop", "message"];
/** Keys expire in no set order, and Spring Session hands each event to a thread of its own. */
const UNORDERED = ["deleted", "expired"];

async function buildClients(scratch) {
  const [java] = await Promise.all([
    compileJava(globSync(`${FOLDER}/*.java`), process.env.CLIENT_JARS),
    run("go", ["build", "-buildvcs=false", "-o", `${scratch}/`, "./..."], { cwd: `${FOLDER}/go`, env: { ...process.env, CGO_ENABLED: "0" } }),
  ]);
  const session = [...java, "WithSpringSession"];
  return [
    { name: "Jedis", command: [...java, "WithJedis"] },
    { name: "Lettuce", command: [...java, "WithLettuce"] },
    { name: "redis-py", command: ["python3", `${FOLDER}/redis_py.py`] },
    { name: "ioredis", command: ["node", `${FOLDER}/ioredis.mjs`] },
    { name: "node-redis", command: ["node", `${FOLDER}/node-redis.mjs`] },
    { name: "go-redis", command: [join(scratch, "stock")] },
    { name: "rueidis", command: [join(scratch, "rueidis")], kinds: ["cached"] },
    { name: "redis-rs", command: [join(dirname(CLI), "examples", "stock-redis-rs")] },
    { name: "redis-cli", command: ["bash", `${FOLDER}/redis-cli.sh`] },
    { name: "BullMQ", command: ["node", `${FOLDER}/bullmq.mjs`], kinds: ["added", "worked", "completed"] },
    { name: "Spring Session", command: session, more: ["plain"], kinds: ["visit"] },
    { name: "Spring Session, indexed", command: session, more: ["indexed"], kinds: ["visit", "found", ...UNORDERED] },
  ];
}

/** The numbers in each line of one kind. */
function counts(lines, kind) {
  return lines.filter((line) => line.startsWith(`${kind} `)).map((line) => line.split(" ").slice(1).map(Number));
}
const errors = (lines) => lines.filter((line) => line.startsWith("error "));

/** Waits until the client has done each kind of work ten more times, and gives what it printed meanwhile. */
async function keepWorking(client) {
  const from = client.lines.length;
  const since = () => client.lines.slice(from);
  await client.until(`more of each of ${client.kinds}`, () => client.kinds.every((kind) => counts(since(), kind).length >= 10));
  return since();
}

function assertCountsUp(client, kind) {
  counts(client.lines, kind).forEach((line, at) => assert.deepEqual(new Set(line), new Set([at + 1]), `${kind} ${at + 1} is ${line}`));
}

async function assertNoWriteOrMessageIsLost(client) {
  await keepWorking(client);
  assert.deepEqual(errors(client.lines), []);
  for (const kind of client.kinds.filter((kind) => !UNORDERED.includes(kind))) assertCountsUp(client, kind);
}

async function assertNothingIsLost(client) {
  await assertNoWriteOrMessageIsLost(client);
  for (const kind of client.kinds.filter((kind) => UNORDERED.includes(kind))) {
    const heard = () => counts(client.lines, kind).flat();
    const due = Array.from({ length: Math.max(...heard()) }, (_, at) => at + 1);
    await client.until(`the first ${due.length} ${kind} events`, () => due.every((number) => heard().includes(number)));
    // A key that expires at its cut-over is announced by both ends, since neither can know that the other will.
    const most = kind === "expired" ? 2 : 1;
    assert.deepEqual(due.filter((number) => heard().filter((other) => other === number).length > most), [], kind);
  }
}


/** A crash may lose the last writes, so the counts go on from wherever they now stand. */
async function assertRecovered(client) {
  await keepWorking(client);
  const lines = await keepWorking(client);
  assert.deepEqual(errors(lines), []);
  for (const kind of client.kinds.filter((kind) => !UNORDERED.includes(kind))) {
    const all = counts(lines, kind);
    assert.deepEqual(all, all.map((_, at) => all[0].map((count) => count + at)), kind);
  }
}

test("stock clients work through the proxy", async (t) => {
  const deployment = new Deployment();
  const building = buildClients(deployment.folder);
  const [[a], [b], servers] = [await startServers(0), await startServers(0), await startServers(2)];
  const sentinels = await startSentinels(servers[0]);
  const primary = async () => {
    const [, port] = (await sentinels[0].ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")).split("\n");
    return servers.find((server) => server.port === port);
  };
  const keys = ["user:<id>:*", "bull:<id>:*", "spring:<id>:*"];
  const shards = [{ name: "a", primary: a.address }, { name: "b", primary: b.address }];
  // On a busy machine the Sentinels can take longer to promote a replica than commands wait by default.
  const c = { name: "c", sentinels: sentinels.map((sentinel) => sentinel.address), master_name: "main", timeout_ms: 8000 };
  deployment.write("topology.json", JSON.stringify({ keys, shards }));

  // Every client gets an id that will move to shard c, so that it meets all three events.
  deployment.write("grown.json", JSON.stringify({ keys, shards: [...shards, c] }));
  await deployment.shardwise("plan", "--to", "grown.json", "--rebalance", "--out", "moving.json");
  const candidates = Array.from({ length: 100 }, (_, number) => `id${number * 7919}`);
  const routes = jsonLines(await deployment.shardwise("--topology", "moving.json", "--json", "route", ...candidates));
  const ids = candidates.filter((_, at) => routes[at].moving);

  const [{ address }] = await deployment.startProxy("--listen", "127.0.0.1:0");
  const clients = (await building).map(({ name, command, more = [], kinds = WORKLOAD }, at) =>
    Object.assign(new Program(name, [...command, address.split(":")[1], ids[at], ...more]), { kinds, id: ids[at] }));
  const stage = (name, event, judge) =>
    t.test(name, { concurrency: true }, async (t) => {
      await event();
      await Promise.all(clients.map((client) => t.test(client.name, () => judge(client))));
    });

  await stage("on two shards", () => {}, assertNothingIsLost);

  await stage("a migration loses nothing", async () => {
    deployment.edit((topology) => topology.shards.push(c));
    await deployment.shardwise("migrate", "--yes");
    for (const { id } of clients) assert.notEqual((await servers[0].ask("KEYS", `*:${id}:*`)).trim(), "", `${id} has moved`);
  }, assertNothingIsLost);

  await stage("a planned failover loses no write and no message", async () => {
    await deployment.shardwise("migrate", "--yes", "--failover", "c");
    await until("another primary", async () => (await primary()) !== servers[0]);
  }, assertNoWriteOrMessageIsLost);

  await stage("they recover from a crash of the primary", async () => {
    const crashing = await primary();
    await until("a replica to take over", async () => (await crashing.ask("INFO", "replication")).includes("state=online"));
    crashing.child.kill("SIGKILL");
    await until("Sentinel's failover", async () => (await primary()) !== crashing);
  }, assertRecovered);
});
