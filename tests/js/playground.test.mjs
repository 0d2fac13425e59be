// The built playground in Chromium. Every test also fails on a request, a policy violation or an error in the page.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import Papa from "papaparse";
import { preview } from "vite";
import { createTestHarness } from "wrangler";
import { analyze, plan, Router, validate } from "../../pkg/planning.js";
import { startChromium } from "../../scripts/chromium.mjs";
import { MOVING_TOPOLOGY, pair, SENTINEL, SLOTS, THREE, TWO, WITH_SECRETS } from "./support.mjs";

const secrets = { TOPOLOGY: JSON.stringify(TWO), API_TOKEN: "a-token-for-tests" };
const worker = createTestHarness({ workers: [{ configPath: "wrangler.toml", secrets }] });
const { url: workerUrl } = await worker.listen();
const files = { configFile: false, logLevel: "error", base: "/tools/shardwise/", build: { outDir: "www/dist" } };
const site = await preview({ ...files, preview: { host: "127.0.0.1", port: 0 } });
const browser = await startChromium();
after(() => Promise.all([browser.close(), site.close(), worker.close()]));

async function open(t, url = workerUrl, options = {}) {
  const context = await browser.newContext(options);
  const [requests, faults] = [[], []];
  context.on("request", (request) => /^(blob|data):/.test(request.url()) || requests.push(request.url()));
  const page = await context.newPage();
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  t.after(async () => {
    await context.close();
    assert.deepEqual([requests, faults], [[String(url).split("#")[0]], []]);
  });
  await page.goto(String(url));
  const region = (name) => page.getByRole("region", { name, exact: true });
  const button = (name, within = page) => within.getByRole("button", { name, exact: true });
  const settled = () => page.locator("main:not(:has([aria-busy=true]))").waitFor();
  async function write(value, label = "Topology JSON") {
    await page.getByRole("textbox", { name: label }).press("ControlOrMeta+a");
    await page.keyboard.insertText(typeof value === "string" ? value : JSON.stringify(value));
    await settled();
  }
  async function download(control) {
    await settled();
    const [file] = await Promise.all([page.waitForEvent("download"), control.click()]);
    return readFileSync(await file.path(), "utf8");
  }
  const csv = async (title, within) =>
    Papa.parse((await download(button(`Export CSV: ${title}`, within))).trim()).data.slice(1);
  const counts = async () => (await csv("Table of shards")).map(([, count]) => Number(count));
  const shows = (name, text) => region(name).filter({ hasText: text }).waitFor();
  await settled();
  return { page, region, button, settled, write, download, csv, counts, shows };
}

const countsOf = (topology, ids) => analyze(topology, ids).shards.map(({ count }) => count);

for (const [place, url] of Object.entries({
  "the Worker": workerUrl,
  "any other path of the Worker": new URL("/some/path", workerUrl),
  "a folder of a static site": site.resolvedUrls.local[0],
  "a file": pathToFileURL(resolve("www/dist/index.html")),
})) {
  test(`from ${place}, it opens with every chart drawn`, async (t) => {
    const { page, shows } = await open(t, url);
    await shows("Distribution", /Even: .*1,000,000 ids/);
    await shows("Shard counts", "Bad counts for these ids: 33, 44, 65, 66.");
    await shows("Modulo", "80.0%");
    await shows("Rebalanced slots", "20.0% of ids move");
    const inked = await page
      .locator("canvas")
      .evaluateAll((canvases) =>
        canvases.map(
          (it) => it.getContext("2d").getImageData(0, 0, it.width, it.height).data.filter(Boolean).length > 5000,
        ),
      );
    assert.deepEqual(inked, [true, true, true, true]);
  });
}

test("the API keeps its paths, even for a browser's navigation", async (t) => {
  const page = await browser.newPage();
  t.after(() => page.close());
  for (const [path, status] of [
    ["/healthz", 200],
    ["/v1/route?id=a", 401],
    ["/v1/nothing", 401],
  ]) {
    const response = await page.goto(new URL(path, workerUrl).href);
    assert.deepEqual(
      [response.status(), response.headers()["content-type"].split(";")[0]],
      [status, "application/json"],
    );
  }
  assert.match(
    (await fetch(workerUrl)).headers.get("content-security-policy"),
    /^default-src 'none';.*frame-ancestors 'none'/,
  );
});

test("on a static site too, the policy stops a request to the page's own server", async (t) => {
  const page = await browser.newPage();
  t.after(() => page.close());
  await page.goto(site.resolvedUrls.local[0]);
  await assert.rejects(page.evaluate("fetch(location.href)"), /Failed to fetch/);
});

test("problems are marked in place, and the buttons keep a topology valid", async (t) => {
  const { page, region, button, write, shows, counts } = await open(t);
  await write('{"shards": [\n{"name": "😀😀", "primary": "127.0.0.1:99999"}]}');
  await shows("Topology", /last valid topology.*Line 2/);
  assert.equal((await page.locator(".cm-lintRange-error").allTextContents()).join(""), '"127.0.0.1:99999"');
  assert.ok(await button("Add shard", region("Topology")).isDisabled());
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

test("an id's hash, arithmetic and servers are shown", async (t) => {
  const { page, write, shows } = await open(t);
  await write(THREE);
  await page.getByLabel("Id", { exact: true }).fill("😀");
  await shows("Route an id", /55357 × 131 \+ 56832→ 7308599.*7308599 mod 3 = 2.*Shardc.*:7005.*:7006/);
  await write(SLOTS);
  await shows("Route an id", /mod 2 = row 1.*1 × 8192 .* = slot \d+/);
  await write(SENTINEL);
  await shows("Route an id", "Master namemain");
  await write(MOVING_TOPOLOGY);
  await shows("Route an id", /From shardold.*To shardc/);
  await shows("Growth", "still moving");
});

test("generated, pasted, chosen and dropped ids are counted as the package counts them", async (t) => {
  const { page, write, shows, counts } = await open(t);
  await write(THREE);
  await page.getByLabel("Kind of id").selectOption("Chinese names");
  await page.getByLabel("How many").selectOption("10,000");
  assert.deepEqual(await counts(), countsOf(THREE, { generate: "chinese", count: 10_000 }));

  await page.getByRole("radio", { name: "Paste" }).check();
  await page.getByLabel("one on each line").fill("007\n\nuser1 \n用户");
  await shows("Distribution", /Too few ids.*White space begins or ends 1 id/);
  assert.deepEqual(await counts(), countsOf(THREE, ["007", "user1 ", "用户"]));

  const ids = Array.from({ length: 100_000 }, (_, n) => `00${n * n}`);
  const buffer = Buffer.from(`\ufeffExport\r\ncity\tuser\r\n${ids.map((id) => `x\t${id}\r\n`).join("")}`, "utf16le");
  await page.getByRole("radio", { name: "File" }).check();
  await page.getByLabel("File of ids").setInputFiles({ name: "users.txt", mimeType: "text/plain", buffer });
  await page.getByLabel("Column of ids").selectOption("2: user");
  assert.deepEqual(await counts(), countsOf(THREE, ids));

  async function drop(name, bytes, target = "h1") {
    const dataTransfer = await page.evaluateHandle(
      ([name, bytes]) => {
        const transfer = new globalThis.DataTransfer();
        transfer.items.add(new File([Uint8Array.from(bytes)], name));
        return transfer;
      },
      [name, [...bytes]],
    );
    await page.dispatchEvent(target, "drop", { dataTransfer });
  }
  await drop("names.csv", Buffer.from("name\nant\nbee\n"));
  await page.getByLabel("The first row").selectOption("Is a header");
  assert.deepEqual(await counts(), countsOf(THREE, ["ant", "bee"]));
  await drop(
    "topology.json",
    Buffer.from(`\ufeff${JSON.stringify(TWO, null, 1).replaceAll("\n", "\r\n")}`),
    ".cm-content",
  );
  await shows("Topology", "2 shards");
  assert.deepEqual(await counts(), countsOf(TWO, ["ant", "bee"]));
  await drop("latin.txt", Buffer.from("a\né\n", "latin1"), ".cm-content");
  await shows("Distribution", "line 2: the id is not UTF-8");
  assert.equal(await page.locator(".distribution").count(), 0);
  await drop("empty.txt", []);
  await shows("Distribution", "There are no ids");
});

test("a long run shows progress, leaves the page usable, and can be cancelled", async (t) => {
  const { page, button, shows } = await open(t);
  await page.getByLabel("Up to").selectOption("1,024 shards");
  await page.getByLabel("How many").selectOption("100,000,000");
  await page.getByRole("progressbar").waitFor();
  await page.getByLabel("Id", { exact: true }).fill("user2");
  await shows("Route an id", "357031099");
  await Promise.all([Promise.any(page.workers().map((it) => it.waitForEvent("close"))), button("Cancel").click()]);
  await shows("Distribution", "Cancelled");
  assert.equal(await page.locator(".distribution").count(), 0);
  await button("Run again").click();
  await button("Cancel").waitFor();
  await page.getByLabel("How many").selectOption("1,000");
  await page.getByLabel("Up to").selectOption("32 shards");
  await page.getByLabel("How many").selectOption("10,000,000");
  await shows("Distribution", "10,000,000 ids");
});

test("growth gives the package's moving topologies, and explains a refusal", async (t) => {
  const { page, region, button, write, download, shows } = await open(t);
  const today = { defaults: { password: "hidden" }, keys: ["cart:<id>"], ...SLOTS };
  await write(today);
  await button("Remove shard a", region("Growth")).click();
  const next = { shards: [...THREE.shards.slice(1), pair("d", 7007)] };
  for (const [name, rebalance] of [
    ["Modulo", false],
    ["Rebalanced slots", true],
  ]) {
    const text = await download(button("Download the moving topology", region(name)));
    assert.ok(validate(text).valid);
    assert.deepEqual(new Router(text).summary, new Router(plan(today, next, { rebalance }).topology).summary);
    assert.deepEqual(JSON.parse(text).defaults, today.defaults);
  }
  await page.getByText("Edit the new shards").click();
  await write({ shards: [pair("renamed", 7001)] }, "New shards JSON");
  await shows("Growth", "identity is its name");
  await write({ shards: [{ name: "a" }] }, "New shards JSON");
  await shows("Growth", /Line 1.*the new shards have 1 problem/);
  await button("Reset").click();
  await shows("Rebalanced slots", "25.0%");
});

test("a share link restores the page, with no credential and none of the user's ids", async (t) => {
  const { page, button, write, shows } = await open(t);
  async function share() {
    await button("Share link").click();
    await page
      .getByRole("dialog")
      .getByText(/It holds|Mend the problems/)
      .waitFor();
    const links = await page
      .getByLabel("Link", { exact: true })
      .evaluateAll((fields) => fields.map(({ value }) => value));
    await page.keyboard.press("Escape");
    return links[0];
  }
  await write('{"shards": [{"name": "a", "primary": "localhost:7001,password=hidden"}]}');
  assert.equal(await share(), undefined);
  await write(WITH_SECRETS);
  await page.getByRole("region", { name: "Growth" }).getByRole("button", { name: "Add shard" }).click();
  await page.getByLabel("How many").selectOption("1,000");
  await page.getByLabel("Id", { exact: true }).fill("hidden-id");
  await page.getByRole("radio", { name: "Paste" }).check();
  await page.getByLabel("one on each line").fill("hidden-pasted");
  const link = await share();
  assert.doesNotMatch(decodeURIComponent(link), /hidden/);
  assert.equal(page.url(), workerUrl.href);

  const opened = await open(t, link);
  await opened.shows("Route an id", "rediss://localhost:7001");
  await opened.shows("Distribution", "1,000 ids");
  await opened.shows("Growth", "From 1 shard to 3");
  await page.goto(link.slice(0, link.indexOf("primary")));
  await shows("Topology", "not valid JSON");
});

test("markup in names and ids stays text, and no exported cell is a formula", async (t) => {
  const { page, region, write, shows, csv } = await open(t);
  const markup = '<b class="markup">bold</b>';
  const formulas = ["=1+1", "+1", "-1", "@SUM(1)", " =1"];
  const names = [markup, "__proto__", 'a;=1,"b"', ...formulas];
  await write({ shards: names.map((name, index) => pair(name, 7001 + 2 * index)) });
  assert.deepEqual(
    (await csv("Table of shards")).map(([name]) => name),
    names.map((it) => (formulas.includes(it) ? `'${it}` : it)),
  );
  assert.ok((await csv("Table of transfers", region("Modulo"))).flat().every((cell) => !/^\s*[=+\-@]/.test(cell)));

  await page.getByLabel("Id", { exact: true }).fill(markup);
  await page.getByRole("radio", { name: "Paste" }).check();
  await page.getByLabel("one on each line").fill(` ${markup}`);
  await shows("Distribution", "bold</b>");
  for (const summary of await page.locator("summary").all()) await summary.click();
  await region("Distribution").getByRole("cell", { name: markup }).waitFor();
  assert.equal(await page.locator("b, .markup").count(), 0);
});

test("the keyboard reaches and works every control, and each has a name", async (t) => {
  const { page, region, settled, shows } = await open(t);
  const focused = () => page.locator(":focus").last().ariaSnapshot();
  const stops = [];
  do {
    await page.keyboard.press("Tab");
    stops.push((await focused()).split("\n")[0]);
    assert.match(stops.at(-1), /^- '?(\w+ "|text: \w)/, "a control has no name");
    assert.ok(stops.length < 60, "the focus is trapped");
  } while (stops.filter((stop) => stop.includes("Download")).length < 2);
  for (const name of ["Share link", "Topology JSON", "Remove shard a", "Generate", "Kind of id", "Table of loads"]) {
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
  await page.getByLabel("one on each line").waitFor();
});

test("it follows the system's theme, and fits a phone even with many long names", async (t) => {
  const { page, button, write } = await open(t, workerUrl, {
    colorScheme: "dark",
    viewport: { width: 340, height: 700 },
  });
  const scheme = () => page.evaluate("getComputedStyle(document.documentElement).colorScheme");
  assert.equal(await scheme(), "dark");
  await button("Light theme").click();
  assert.equal(await scheme(), "light");
  await write({ shards: Array.from({ length: 40 }, (_, n) => pair("long".repeat(60) + n, 7001 + 2 * n)) });
  for (const summary of await page.locator("summary").all()) await summary.click();
  assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 340);
});
