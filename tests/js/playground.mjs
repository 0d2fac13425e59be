// Drives the built playground in Chromium. Every test also fails on a request, a policy violation or an error in the page.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { after } from "node:test";
import { pathToFileURL } from "node:url";
import Papa from "papaparse";
import { preview } from "vite";
import { analyze } from "../../pkg/planning.js";
import { startChromium } from "../../scripts/chromium.mjs";

export const PAGE_FILE = pathToFileURL(resolve("www/dist/index.html")).href;

export const countsOf = (topology, ids) => analyze(topology, ids).shards.map(({ count }) => count);

/** A browser, and the page in a folder of a static site, until the calling file's tests end. */
export async function startPlayground() {
  const files = { configFile: false, logLevel: "error", base: "/tools/shardwise/", build: { outDir: "www/dist" } };
  const browser = await startChromium();
  const site = await preview({ ...files, preview: { host: "127.0.0.1", port: 0 } });
  after(() => Promise.all([browser.close(), site.close()]));
  const [siteUrl] = site.resolvedUrls.local;

  async function open(t, url = siteUrl, options = {}) {
    const context = await browser.newContext(options);
    const [requests, faults] = [new Set(), []];
    context.on("request", (request) => requests.add(request.url().split("#")[0]));
    const page = await context.newPage();
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
    t.after(async () => {
      await context.close();
      const others = [...requests].filter((it) => !/^(blob|data):/.test(it) && it !== String(url).split("#")[0]);
      assert.deepEqual([others, faults], [[], []]);
    });
    await page.goto(String(url));
    const user = userOf(page);
    await user.settled();
    return user;
  }
  return { browser, siteUrl, open };
}

/** What a user does with the page, and sees in it. */
function userOf(page) {
  const region = (name) => page.getByRole("region", { name, exact: true });
  const button = (name, within = page) => within.getByRole("button", { name, exact: true });
  const box = (name) => page.getByRole("textbox", { name });
  const settled = () => page.locator("main:not(:has([aria-busy=true]))").waitFor();
  const shows = (name, text) => region(name).filter({ hasText: text }).waitFor();
  const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));

  /** Pastes at the caret. */
  const paste = (label, text) =>
    box(label).evaluate((content, text) => {
      const event = new globalThis.ClipboardEvent("paste", { clipboardData: new globalThis.DataTransfer() });
      event.clipboardData.setData("text/plain", text);
      content.dispatchEvent(event);
    }, text);

  /** Replaces the text of an editor. */
  async function write(value, label = "Topology JSON") {
    await box(label).press("ControlOrMeta+a");
    await (value === "" ? page.keyboard.press("Delete") : paste(label, textOf(value)));
  }

  async function writeShards(value) {
    if (!(await box("New shards JSON").isVisible())) await page.getByText("Edit or paste the shards").click();
    await write(value, "New shards JSON");
  }

  async function writeIds(text) {
    await page.getByRole("radio", { name: "Paste" }).check();
    await write(text, "one on each line");
  }

  const drop = (name, contents, target = page.locator("h1")) =>
    target.evaluate(
      (element, [name, bytes]) => {
        const dataTransfer = new globalThis.DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(bytes)], name));
        const options = { dataTransfer, bubbles: true, cancelable: true, composed: true };
        element.dispatchEvent(new globalThis.DragEvent("drop", options));
      },
      [name, [...Buffer.from(contents)]],
    );

  async function download(control) {
    await settled();
    const [file] = await Promise.all([page.waitForEvent("download"), control.click()]);
    return readFileSync(await file.path(), "utf8");
  }
  const edited = async () => JSON.parse(await download(button("Download topology.json")));
  const csv = async (title, within) =>
    Papa.parse((await download(button(`Export CSV: ${title}`, within))).trim()).data.slice(1);
  const counts = async () => (await csv("Table of shards")).map(([, count]) => Number(count));

  /** The link that the dialog offers, if any. */
  async function share() {
    await button("Share").click();
    await page.getByText(/It holds the shards|Mend the problems/).waitFor();
    const links = await page.getByLabel("Link", { exact: true }).evaluateAll((all) => all.map(({ value }) => value));
    await button("Close").click();
    return links[0];
  }

  /** Reloads, and tells whether the page asked first. */
  async function reload() {
    let asked = false;
    const accept = (dialog) => ((asked = true), dialog.accept());
    page.on("dialog", accept);
    await page.reload();
    page.off("dialog", accept);
    await settled();
    return asked;
  }

  const acts = { paste, write, writeShards, writeIds, drop, download, share, reload };
  return { page, region, button, box, settled, shows, edited, csv, counts, ...acts };
}
