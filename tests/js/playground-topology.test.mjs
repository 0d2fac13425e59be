// The topology editor, and the route of one id.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startPlayground } from "./playground.mjs";
import { MOVING_TOPOLOGY, SENTINEL, SLOTS, THREE, TWO, until, WITH_SECRETS } from "./support.mjs";

const { open } = await startPlayground();
const marks = (page, text) =>
  until(`${text} is marked`, async () => (await page.locator(".cm-lintRange-error").allTextContents()).join("") === text);

test("problems are marked in place, and the buttons keep a topology valid", async (t) => {
  const { page, region, button, write, shows, counts } = await open(t);
  await write('{"shards": [\n{"name": "😀😀", "primary": "127.0.0.1:99999"}]}');
  await shows("Topology", /last valid topology.*Line 2/);
  await marks(page, '"127.0.0.1:99999"');
  assert.ok(await button("Add shard", region("Topology")).isDisabled());
  await write(`{"shards": [${"[".repeat(50_000)}${"]".repeat(50_000)}]}`);
  await shows("Topology", "a list is not allowed here");
  await write("");
  await shows("Topology", "1 problem");

  for (const [topology, kind] of [
    [THREE, "modulo"],
    [SLOTS, "slots"],
  ]) {
    await write(topology);
    await button("Add shard", region("Topology")).click();
    await shows("Topology", `4 shards and 4 replicas, placed by ${kind}`);
    await button("Remove shard b", region("Topology")).click();
    await shows("Topology", `3 shards and 3 replicas, placed by ${kind}`);
    assert.deepEqual(
      (await counts()).map((count) => Math.round(count / 1e4)),
      [33, 33, 33],
    );
  }
});

test("an unknown field is marked on its name, in both editors", async (t) => {
  const { page, write, writeShards, shows } = await open(t);
  await writeShards({ shards: [{ ...TWO.shards[0], wieght: 2 }] });
  await shows("Growth", 'did you mean "weight"');
  await marks(page, '"wieght"');
  await page.getByRole("button", { name: "Reset" }).click();
  await write({ ...TWO, defaults: { timout_ms: 50 } });
  await shows("Topology", 'did you mean "timeout_ms"');
  await marks(page, '"timout_ms"');
});

test("a topology loads wherever it is dropped, chosen or pasted, and is never read as ids", async (t) => {
  const { page, region, button, write, writeIds, drop, shows } = await open(t);
  const text = JSON.stringify(WITH_SECRETS, null, 2);
  const choose = (label, buffer) =>
    page.getByLabel(label).setInputFiles({ name: "a.txt", mimeType: "text/plain", buffer });
  for (const give of [
    () => drop("topology.json", text, region("Topology").locator(".cm-lineNumbers")),
    () =>
      drop("topology.json.bak", `\ufeff${text.replaceAll("\n", "\r\n")}`, region("Topology").locator(".cm-content")),
    () => drop("topology", text, region("Distribution")),
    () => choose("Open file", Buffer.from(`\ufeff${text}`, "utf16le")),
    () =>
      page
        .getByRole("radio", { name: "File" })
        .check()
        .then(() => choose("File of ids", Buffer.from(text))),
    () => writeIds(text).then(() => button("Move it to the editor").click()),
  ]) {
    await write(TWO);
    await shows("Topology", "2 shards");
    await give();
    await shows("Topology", "1 shard and 0 replicas");
    assert.doesNotMatch(await region("Distribution").textContent(), /hidden/);
  }
});

test("a file that is not text leaves the topology as it was", async (t) => {
  const { page, shows } = await open(t);
  for (const [name, buffer] of Object.entries({
    "latin.json": Buffer.from('{"shards": "é"}', "latin1"),
    "large.json": Buffer.alloc(5 << 20, " "),
  })) {
    await page.getByLabel("Open file").setInputFiles({ name, mimeType: "application/json", buffer });
    await shows("Topology", new RegExp(`4 shards.*${name} was not opened`));
  }
});

test("an id's hash, arithmetic and servers are shown", async (t) => {
  const { page, write, shows } = await open(t);
  await write(THREE);
  await page.getByLabel("Id", { exact: true }).fill("😀");
  await shows(
    "Route an id",
    /\\uD83D0 × 131.*\\uDE0055357 × 131 \+ 56832→ 7308599.*7308599 mod 3 = 2.*Shardc.*:7005.*:7006/,
  );
  await write(SLOTS);
  await shows("Route an id", /mod 2 = row 1.*1 × 8192 .* = slot \d+/);
  await write(SENTINEL);
  await shows("Route an id", "Master namemain");
  await write(MOVING_TOPOLOGY);
  await shows("Route an id", /From shardold.*To shardc/);
  await shows("Growth", "still moving");
});
