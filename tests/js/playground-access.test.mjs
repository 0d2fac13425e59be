// The playground by keyboard and on a phone, and with awkward names.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startPlayground } from "./playground.mjs";
import { pair } from "./support.mjs";

const { open, siteUrl } = await startPlayground();
const shardsNamed = (names) => ({ shards: names.map((name, index) => pair(name, 7001 + 2 * index)) });

test("markup in names and ids stays text, and no exported cell is a formula", async (t) => {
  const { page, region, write, writeIds, settled, csv } = await open(t);
  const markup = '<b class="markup">bold</b>';
  const formulas = ["=1+1", "+1", "-1", "@SUM(1)", " =1"];
  const names = [markup, "__proto__", 'a;=1,"b"', ...formulas];
  await write(shardsNamed(names));
  assert.deepEqual(
    (await csv("Table of shards")).map(([name]) => name),
    names.map((it) => (formulas.includes(it) ? `'${it}` : it)),
  );
  assert.ok((await csv("Table of transfers", region("Modulo"))).flat().every((cell) => !/^\s*[=+\-@]/.test(cell)));

  await page.getByLabel("Id", { exact: true }).fill(markup);
  await writeIds(`u1\nu2\n ${markup}`);
  await settled();
  for (const summary of await page.locator("summary").all()) await summary.click();
  await region("Distribution").getByRole("cell", { name: markup }).waitFor();
  assert.equal(await page.locator("b, .markup").count(), 0);
});

test("long names that are nearly the same can be told apart, on buttons and in charts", async (t) => {
  const { page, region, write, settled } = await open(t);
  await page.evaluate(() => {
    const { prototype } = globalThis.CanvasRenderingContext2D;
    const { fillText } = prototype;
    prototype.fillText = function (text, ...place) {
      if (text.includes("…")) (this.canvas.drawn ??= new Set()).add(text);
      fillText.call(this, text, ...place);
    };
  });
  const drawn = (name) =>
    region(name)
      .locator("canvas")
      .evaluate(({ drawn }) => [[...drawn], drawn.clear()][0]);
  for (const [names, labels] of [
    [["01", "02", "03"].map((n) => `redis-sessions-prod-${n}`), ["…01", "…02", "…03"]],
    [["eu", "us"].map((it) => `redis-sessions-${it}.cache.internal`), ["…eu…", "…us…"]],
    [["sessionsprimaryeast", "sessionsprimarywest", "carts-in-the-old-region"]],
  ]) {
    await write(shardsNamed(names));
    await settled();
    const chips = (await region("Topology").locator(".chip").allTextContents()).map((it) => it.slice(0, -2));
    assert.equal(new Set(chips).size, names.length);
    if (labels) assert.deepEqual(chips, labels);
    assert.deepEqual(await drawn("Distribution"), chips);
    assert.ok((await drawn("Modulo")).length >= names.length);
  }
});

test("the keyboard reaches and works every control, and each has a name", async (t) => {
  const { page, region, settled, shows } = await open(t);
  const focused = () => page.locator(":focus").last().ariaSnapshot();
  await page.getByLabel("Primary of e").fill("127.0.0.1:7009");
  await settled();
  await page.locator("h1").click();
  const stops = [];
  do {
    await page.keyboard.press("Tab");
    stops.push((await focused()).split("\n")[0]);
    assert.match(stops.at(-1), /^- '?(\w+ "|text: \w)/, "a control has no name");
    assert.ok(stops.length < 60, "the focus is trapped");
  } while (!stops.at(-1).includes("Download"));
  for (const name of [
    "Share",
    "Open file",
    "Topology JSON",
    "Remove shard a",
    "Generate",
    "Kind of id",
    "Table of loads",
  ]) {
    assert.ok(
      stops.some((stop) => stop.includes(name)),
      name,
    );
  }

  await region("Topology").getByRole("button", { name: "Remove shard d" }).press("Enter");
  await shows("Topology", "3 shards");
  await page.keyboard.press("Space");
  await shows("Topology", "4 shards");
  await settled();
  await page.getByText("Table of shards").press("Enter");
  await page.getByRole("cell", { name: "25.00%" }).first().waitFor();
  await page.getByRole("radio", { name: "Generate" }).press("ArrowRight");
  await page.getByRole("textbox", { name: "one on each line" }).waitFor();
});

test("the focus stays in a card when its control goes away", async (t) => {
  const { page, region, button, shows } = await open(t);
  await button("Add shard", region("Growth")).click();
  await button("Reset").press("Enter");
  await shows("Growth", "From 4 shards to 5");
  await page.keyboard.press("Tab");
  assert.equal(await region("Growth").locator(":focus").textContent(), "+ Add shard");
});

test("a double click removes one shard, not also the one that takes its place", async (t) => {
  const { region, button } = await open(t);
  await button("Remove shard a", region("Topology")).dblclick({ delay: 50 });
  assert.deepEqual(await region("Topology").locator(".chip").allTextContents(), ["b ×", "c ×", "d ×"]);
});

test("it follows the system's theme, and fits a phone even with many long names", async (t) => {
  const { page, button, write, settled } = await open(t, siteUrl, {
    colorScheme: "dark",
    viewport: { width: 340, height: 700 },
  });
  const scheme = () => page.evaluate("getComputedStyle(document.documentElement).colorScheme");
  assert.equal(await scheme(), "dark");
  await button("Light theme").click();
  assert.equal(await scheme(), "light");
  await write({ shards: Array.from({ length: 40 }, (_, n) => pair("long".repeat(60) + n, 7001 + 2 * n)) });
  await settled();
  for (const summary of await page.locator("summary").all()) await summary.click();
  assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 340);
});

test("on a phone every control is at least 44 pixels each way", async (t) => {
  const { page, writeShards, shows } = await open(t, siteUrl, {
    viewport: { width: 390, height: 800 },
    hasTouch: true,
  });
  const small = () =>
    page
      .locator("button:visible, input:visible, select, summary")
      .evaluateAll((controls) =>
        controls
          .filter((it) => Math.min(it.offsetWidth, it.offsetHeight) < 44)
          .map((it) => it.ariaLabel ?? it.textContent),
      );
  assert.deepEqual(await small(), []);
  await writeShards("{");
  await shows("Growth", "Line 1");
  assert.deepEqual(await small(), []);
});
