// The playground's main path in Firefox. Puppeteer drives it, since Playwright needs a Firefox of its own making.
import assert from "node:assert/strict";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import puppeteer from "puppeteer-core";
import { countsOf, PAGE_FILE } from "./playground.mjs";
import { SLOTS, temporaryFolder, until } from "./support.mjs";

test("in Firefox: open a topology, add a shard, reload, download the file, and count ids", async (t) => {
  const folder = temporaryFolder();
  const browser = await puppeteer.launch({
    browser: "firefox",
    executablePath: process.env.FIREFOX,
    defaultViewport: { width: 1440, height: 1800 },
    extraPrefsFirefox: {
      "browser.download.folderList": 2,
      "browser.download.dir": folder,
      "network.dns.disabled": true,
    },
  });
  t.after(() => browser.close());
  const page = await browser.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));

  const settledText = () =>
    page.evaluate('document.querySelector("main:not(:has([aria-busy=true]))")?.textContent ?? ""');
  const shows = (pattern) => until(pattern, async () => pattern.test(await settledText()));
  async function choose(label, name, text) {
    writeFileSync(join(folder, name), text);
    await (await page.waitForSelector(`[aria-label="${label}"]`)).uploadFile(join(folder, name));
  }
  async function download(control, name) {
    await page.click(control);
    await until(name, () => statSync(join(folder, name), { throwIfNoEntry: false })?.size);
    return readFileSync(join(folder, name), "utf8");
  }

  await page.goto(PAGE_FILE);
  await shows(/Bad counts for these ids: 33, 44, 65, 66\..*80\.0%.*20\.0% of ids move/);
  const inked = await page.$$eval("canvas", (canvases) =>
    canvases.map((it) => it.getContext("2d").getImageData(0, 0, it.width, it.height).data.some(Boolean)),
  );
  assert.deepEqual(inked, [true, true, true, true]);

  await choose("Open file", "today.json", JSON.stringify(SLOTS));
  await shows(/From 3 shards to 4/);
  await page.type("[placeholder='host:port']", "127.0.0.1:7007");
  await page.reload();
  await shows(/25\.0% of ids move/);
  const shards = [...SLOTS.shards, { name: "d", primary: "127.0.0.1:7007" }];
  assert.deepEqual(JSON.parse(await download(".migrate button", "topology.json")), { ...SLOTS, shards });

  await page.click(".segments label:nth-child(2)");
  await page.locator(".pasted .editor").click();
  await page.keyboard.type("user1\nuser2\n用户3");
  await shows(/\D3 ids/);
  const rows = (await download('[aria-label="Export CSV: Table of shards"]', "distribution.csv")).trim().split("\n");
  assert.deepEqual(
    rows.slice(1).map((row) => Number(row.split(",")[1])),
    countsOf(SLOTS, ["user1", "user2", "用户3"]),
  );

  await page.click(".segments label:last-child");
  await choose("File of ids", "users.csv", "user\n1001\n1002\n");
  await shows(/users\.csv.*\D2 ids/);
  assert.deepEqual(faults, []);
});
