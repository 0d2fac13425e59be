// The steps of docs/from-java.md, under one Spring service built on two generations of Spring Data Redis.
import assert from "node:assert/strict";
import { globSync } from "node:fs";
import { resolve } from "node:path";
import { test } from "node:test";
import { compileJava, Deployment, freePortsInARow, Program, startServers } from "./deployment.mjs";

const XML = resolve("tests/stock/spring/shop.xml");
const JARS = { old: process.env.SPRING_JARS, current: process.env.CLIENT_JARS };

function properties(addresses) {
  const nodes = ["master1", "slave1", "master2", "slave2"].flatMap((node, at) => {
    const [host, port] = addresses[at].split(":");
    return [`redis.${node}.host=${host}`, `redis.${node}.port=${port}`];
  });
  return ["redis.database=3", "redis.timeout=0", "redis.pool.maxTotal=100", "redis.pool.maxIdle=8", ...nodes].join("\n");
}

const rounds = (shop) => Number(shop.lines.findLast((line) => line.startsWith("round "))?.slice(6) ?? 0);

function keepWorking(shops) {
  return Promise.all(shops.map((shop) => {
    const goal = shop.lines.length + 3;
    return shop.until("three more rounds", () => shop.lines.length >= goal);
  }));
}

function auditAndStop(shops) {
  return Promise.all(shops.map(async (shop) => {
    shop.child.stdin.end("\n");
    assert.deepEqual(await shop.ended, [0, null], shop.log);
  }));
}

test("a Spring service changes only its ports, and stays exact from 2 shards to 3, 5 and 4", async () => {
  const deployment = new Deployment();
  const pairs = [];
  while (pairs.length < 5) pairs.push(await startServers(1));
  const shard = (at) => ({ name: `w${at + 1}`, primary: pairs[at][0].address, replicas: [pairs[at][1].address] });
  const builds = await Promise.all(Object.entries(JARS).map(async ([name, jars]) => {
    return { name, java: await compileJava(globSync("tests/stock/spring/*.java"), jars, deployment.folder) };
  }));
  const startShops = (earlier = []) =>
    builds.map(({ name, java }, at) => new Program(`the ${name} shop`, [...java, "Shop", XML, name, earlier[at] ?? 0]));

  const servers = pairs.slice(0, 2).flat().map((server) => server.address);
  deployment.write("shop.properties", properties(servers));
  const direct = startShops();
  await keepWorking(direct);

  deployment.write("topology.json", await deployment.shardwise("import", "spring", XML, "shop.properties"));
  deployment.edit((topology) => {
    topology.keys = ["cart:<id>", "user:<id>:*"];
    topology.pinned = ["order:*", "leaderboard:*"];
  });
  await deployment.shardwise("analyze", "--live");
  await deployment.shardwise("adopt", "--yes");
  const ports = await deployment.startProxy("--pairs", `127.0.0.1:${await freePortsInARow(4)}`);
  await keepWorking(direct);
  await auditAndStop(direct);

  deployment.write("shop.properties", properties(servers.map((old) => ports.find((port) => port.replaces === old).address)));
  const shops = startShops(direct.map(rounds));
  await keepWorking(shops);

  async function migrate(change, holders, ...flags) {
    deployment.edit(change);
    await deployment.shardwise("migrate", "--yes", ...flags);
    await keepWorking(shops);
    const holdsCarts = async ([primary]) => (await primary.ask("-n", "3", "KEYS", "*cart:*")).includes("cart:");
    assert.deepEqual(await Promise.all(holders.map((at) => holdsCarts(pairs[at]))), holders.map(() => true));
  }
  await migrate(({ shards }) => shards.push(shard(2)), [0, 1, 2]);
  await migrate(({ shards }) => shards.push(shard(3), shard(4)), [0, 1, 2, 3, 4]);
  // The one that goes is a pair that the service still names, and its servers are then switched off.
  await migrate(({ shards }) => shards.splice(1, 1), [0, 2, 3, 4], "--pinned-to", "w3");
  await Promise.all(pairs[1].map((server) => server.ask("SHUTDOWN", "NOSAVE")));
  await keepWorking(shops);

  await auditAndStop(shops);
  await deployment.shardwise("doctor");
});
