// The playground wherever it is served from.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { createTestHarness } from "wrangler";
import { PAGE_FILE, startPlayground } from "./playground.mjs";
import { TWO } from "./support.mjs";

const secrets = { TOPOLOGY: JSON.stringify(TWO), API_TOKEN: "a-token-for-tests" };
const worker = createTestHarness({ workers: [{ configPath: "wrangler.toml", secrets }] });
const { url: workerUrl } = await worker.listen();
after(() => worker.close());
const { browser, siteUrl, open } = await startPlayground();

for (const [place, url] of Object.entries({
  "the Worker": workerUrl,
  "any other path of the Worker": new URL("/some/path", workerUrl),
  "a folder of a static site": siteUrl,
  "a file": PAGE_FILE,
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
  await page.goto(siteUrl);
  await assert.rejects(page.evaluate("fetch(location.href)"), /Failed to fetch/);
});
