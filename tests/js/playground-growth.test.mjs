// Growth: the plan, and the edited file for `shardwise migrate`.
import assert from "node:assert/strict";
import { test } from "node:test";
import { plan } from "../../pkg/planning.js";
import { startPlayground } from "./playground.mjs";
import { pair, seeded, SENTINEL, SLOTS, THREE, TWO } from "./support.mjs";

const { open } = await startPlayground();
const DOWNLOAD = "Download topology.json";
const server = (name, host) => ({ name, primary: `127.0.1.${host}:6379` });
const REAL = { defaults: { password: "first" }, keys: ["cart:<id>"], shards: [server("a", 1), server("b", 2)] };

test("the download is today's file with the edit, and nothing else changed", async (t) => {
  const { page, region, button, write, edited, shows } = await open(t);
  const today = { deployment: "shop", epoch: 7, defaults: { password: "hidden" }, keys: ["cart:<id>"], ...SLOTS };
  await write(today);
  await button("Remove shard a", region("Growth")).click();
  await page.getByLabel("Primary of d").pressSequentially("127.0.0.1:7007");
  await page.getByLabel("Replica of d").fill("127.0.0.1:7008");
  await shows("Growth", /adding d, retiring a.*run shardwise migrate/);
  assert.deepEqual(await edited(), { ...today, shards: [...SLOTS.shards.slice(1), pair("d", 7007)] });
  assert.doesNotMatch(await region("Growth").textContent(), /--modulo/);

  await button("Reset").click();
  await write(REAL);
  await page.getByLabel("Primary of c").fill("127.0.1.3:6379");
  await shows("Growth", "To keep modulo, add --modulo");
  assert.deepEqual(await edited(), { ...REAL, shards: [...REAL.shards, server("c", 3)] });
});

test("an edit follows the topology when that is pasted or corrected", async (t) => {
  const { page, region, button, write, writeShards, edited } = await open(t);
  await button("Remove shard a", region("Growth")).click();
  await page.getByLabel("Primary of e").fill("127.0.1.5:6379");
  await write(REAL);
  assert.deepEqual(
    await edited(),
    { ...REAL, shards: [...REAL.shards, server("e", 5)] },
    "another deployment's a stays",
  );

  const withLogin = (word) => ({ name: "a", primary: `redis://:${word}@127.0.1.1:6379` });
  const typed = { ...REAL, shards: [withLogin("first"), server("b", 2)] };
  await write(typed);
  await writeShards({ ...typed, shards: [{ ...withLogin("first"), weight: 2 }, server("e", 5)] });
  const corrected = {
    ...REAL,
    defaults: { password: "second" },
    shards: [withLogin("second"), server("b", 2), server("c", 3)],
  };
  await write(corrected);
  assert.deepEqual(await edited(), {
    ...corrected,
    shards: [{ ...withLogin("second"), weight: 2 }, server("c", 3), server("e", 5)],
  });
});

test("after any run of edits to either card, the download is the topology with the edits to Growth", async (t) => {
  const { page, region, button, settled, write, reload, edited } = await open(t);
  const random = seeded(16);
  const wanted = { today: [1, 2, 3].map((n) => server(`old-${n}`, n)), added: [], retired: new Set() };
  const staying = () => wanted.today.filter(({ name }) => !wanted.retired.has(name));
  const file = () => ({ keys: ["cart:<id>"], shards: wanted.today });
  async function nameServer(host) {
    const field = page.getByLabel(/^Primary of/).last();
    await field.fill(server("", host).primary);
    wanted.added.push(server(await field.evaluate((it) => it.labels[0].textContent.split(" ").at(-1)), host));
  }
  const steps = [
    (host) =>
      button("Add shard", region("Growth"))
        .click()
        .then(() => nameServer(host)),
    async () => {
      const shard = staying()[random(staying().length)];
      if (!shard) return;
      await button(`Remove shard ${shard.name}`, region("Growth")).click();
      wanted.retired.add(shard.name);
    },
    (host) => (wanted.today.splice(random(2), 0, server(`other-${host}-x`, host)), write(file())),
    (host) => (wanted.today[random(wanted.today.length)].timeout_ms = host) && write(file()),
    () => wanted.today.length > 1 && (wanted.today.splice(random(wanted.today.length), 1), write(file())),
    reload,
  ];
  await write(file());
  await nameServer(9);
  for (let step = 10; step < 28; step++) {
    await steps[random(steps.length)](step);
    await settled();
    if (step % 3 === 0) assert.deepEqual(await edited(), { ...file(), shards: [...staying(), ...wanted.added] });
  }
});

test("an edit that was half typed follows the topology once it is whole", async (t) => {
  const { page, box, write, writeShards, edited } = await open(t);
  await write(TWO);
  await writeShards(JSON.stringify(THREE).slice(0, -1));
  await write(REAL);
  await box("New shards JSON").press("ControlOrMeta+End");
  await page.keyboard.type("}");
  assert.deepEqual(await edited(), { ...REAL, shards: [...REAL.shards, pair("c", 7005)] });
});

test("while the topology is invalid there is nothing to download, and the card says why", async (t) => {
  const { page, region, button, write, shows } = await open(t);
  await page.getByLabel("Primary of e").fill("127.0.0.1:7009");
  await write('{"shards": [{"name": "a"}]}');
  await shows("Growth", "nothing to download: the topology is not valid");
  assert.equal(await button(DOWNLOAD).or(region("Modulo")).count(), 0);
});

test("under slots, shards pasted with or without slots give the package's rebalanced plan", async (t) => {
  const { region, button, write, writeShards, drop, edited, csv, share, shows } = await open(t);
  await write(SLOTS);
  const added = [pair("d", 7007), { ...pair("e", 7009), weight: 2 }];
  const file = { ...SLOTS, shards: [...SLOTS.shards, ...added] };
  const { transfers } = plan(SLOTS, file, { rebalance: true });
  for (const give of [
    () => writeShards(file),
    () => writeShards({ shards: [...THREE.shards, ...added] }),
    () => drop("next.json", JSON.stringify(file), region("Growth").locator(".cm-lineNumbers")),
  ]) {
    await give();
    await shows("Growth", "From 3 shards to 5");
    assert.deepEqual(
      await csv("Table of transfers", region("Rebalanced slots")),
      transfers.map(({ from, to, share }) => [from, to, String(share)]),
    );
    assert.deepEqual(await edited(), file);
    assert.ok(await button("Add shard", region("Growth")).isEnabled());
    assert.ok(await share());
    await button("Reset").click();
  }
});

test("no made-up address is downloaded unnoticed", async (t) => {
  const { page, region, button, write, edited, shows } = await open(t);
  await shows("Growth", "first name the server of e");
  assert.ok(await button(DOWNLOAD).isDisabled());

  await write(SENTINEL);
  await page.getByLabel("Master name of t").fill("second");
  assert.deepEqual((await edited()).shards[1], { ...SENTINEL.shards[0], name: "t", master_name: "second" });

  await button("Reset").click();
  await write({ shards: [{ name: "redis-09", primary: "redis-09.localhost:6379" }] });
  await button("Add shard", region("Topology")).click();
  await shows("Growth", "Only some shards are on loopback: redis-10.");
});

test("a change that cannot be made, or moves nothing, says so", async (t) => {
  const { region, button, write, writeShards, shows } = await open(t);
  await write(THREE);
  await writeShards({ shards: [pair("renamed", 7001)] });
  await shows("Growth", "identity is its name");
  await writeShards('{"shards": [\n{"name": "a"}]}');
  await shows("Growth", /Line 2.*the new shards have 1 problem/);
  assert.ok(await button(DOWNLOAD).isDisabled());
  assert.ok(
    await region("Growth")
      .locator(".result")
      .evaluate(({ inert }) => inert),
  );
  for (const text of [
    "",
    "null",
    "[]",
    '{"shards": [null]}',
    '{"shards": [{"name": "x", "primary": 1, "replicas": {}}]}',
  ]) {
    await writeShards(THREE);
    await shows("Growth", "nothing to migrate");
    await writeShards(text);
    await shows("Growth", /the new shards have \d problem/);
  }
  await button("Reset").click();
  await shows("Rebalanced slots", "25.0%");
});
