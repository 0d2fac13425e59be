// The playground in Chromium: the time from a control's change until the frame that shows its charts.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { listIds } from "../../pkg/planning.js";
import { startChromium } from "../../scripts/chromium.mjs";
import { gzippedKilobytes, print } from "./common.mjs";

const ROUNDS = 5;
const PAGE = "www/dist/index.html";

/** Runs in the page, before its own scripts. `drawn` gives the milliseconds since the last change, or since the start. */
function watch() {
  const { document, MutationObserver, requestAnimationFrame } = globalThis;
  function timeFrom(start) {
    globalThis.drawn = new Promise((done) => {
      const observer = new MutationObserver(() => {
        if (!document.querySelector("main:not(:has([aria-busy=true])) .distribution canvas")) return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)));
      });
      observer.observe(document, { subtree: true, childList: true, attributeFilter: ["aria-busy"] });
    });
  }
  timeFrom(0);
  document.addEventListener("change", ({ timeStamp }) => timeFrom(timeStamp), { capture: true });
}

const folder = mkdtempSync(join(tmpdir(), "shardwise-"));
const file = join(folder, "ids.txt");
writeFileSync(file, listIds({ generate: "uuid" }).join("\n"));

/** Each step's name, its limit, and what the user does. */
const STEPS = [
  ["opening the page, with 1M ids", undefined, (page) => page.goto(pathToFileURL(resolve(PAGE)).href)],
  ["1M Chinese names", 300, (page) => page.getByLabel("Kind of id").selectOption("Chinese names")],
  ["1M UUIDs", 300, (page) => page.getByLabel("Kind of id").selectOption("UUIDs")],
  ["10M UUIDs", undefined, (page) => page.getByLabel("How many").selectOption("10,000,000")],
  [
    "a file of 1M UUIDs",
    300,
    async (page) => {
      await page.getByRole("radio", { name: "File" }).check();
      await page.getByLabel("File of ids").setInputFiles(file);
    },
  ],
];

const browser = await startChromium();
const times = STEPS.map(() => []);
try {
  for (let round = 0; round < ROUNDS; round++) {
    const page = await browser.newPage();
    await page.addInitScript(watch);
    for (const [step, [, , act]] of STEPS.entries()) {
      await act(page);
      times[step].push(await page.evaluate(() => globalThis.drawn));
    }
    await page.close();
  }
} finally {
  await browser.close();
  rmSync(folder, { recursive: true });
}

for (const [step, [input, limit]] of STEPS.entries()) {
  print({ feature: "analyze, sweep and draw", interface: "Playground", input, unit: "ms", ours: times[step], limit });
}
print({ feature: "size", interface: "Playground", input: "gzipped", unit: "KB", ours: [gzippedKilobytes([PAGE])] });
