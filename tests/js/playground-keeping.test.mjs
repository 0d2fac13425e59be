// What outlasts the page: the work after a reload, and what is shared.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { PAGE_FILE, startPlayground } from "./playground.mjs";
import { temporaryFolder, THREE, TWO, WITH_SECRETS } from "./support.mjs";

const { open, siteUrl } = await startPlayground();
const stored = (page) =>
  page.evaluate("JSON.stringify([sessionStorage, localStorage, history.state, document.cookie, location.href])");

test("the work outlasts a reload and Back, with no question, until the user starts over", async (t) => {
  const { page, button, write, reload, edited, shows } = await open(t);
  await write(THREE);
  await page.getByLabel("Primary of d").fill("127.0.0.1:7007");
  await page.getByLabel("How many").selectOption("10,000");
  await page.getByLabel("Up to").selectOption("32 shards");
  await page.getByLabel("Id", { exact: true }).fill("user2");
  await button("Dark theme").click();
  const seen = async () => [await edited(), await page.locator("#app").ariaSnapshot()];
  const before = await seen();
  assert.equal(await reload(), false);
  assert.deepEqual(await seen(), before);
  await page.goto("about:blank");
  await page.goBack();
  assert.deepEqual(await seen(), before);

  page.once("dialog", (dialog) => dialog.accept());
  await button("Start over").click();
  await reload();
  await shows("Growth", "From 4 shards to 5");
});

test("credentials are never stored: the page asks first, and afterwards says that they are missing", async (t) => {
  const { page, button, write, writeShards, reload, edited, shows } = await open(t);
  const added = { name: "b", primary: "rediss://localhost:7003" };
  await write(WITH_SECRETS);
  await writeShards({ ...WITH_SECRETS, shards: [...WITH_SECRETS.shards, { ...added, password: "hidden-too" }] });
  await shows("Growth", "adding b");
  assert.doesNotMatch(await stored(page), /hidden/);
  assert.equal(await reload(), true);
  assert.equal(await reload(), false);
  await shows("Topology", "this copy lacks them");
  assert.ok(await button("Download topology.json").isDisabled());
  await write(WITH_SECRETS);
  assert.deepEqual(await edited(), { ...WITH_SECRETS, shards: [...WITH_SECRETS.shards, added] });
});

test("invalid text and pasted ids could hold a password, so the page asks and keeps the rest", async (t) => {
  const { page, write, writeShards, writeIds, reload, shows } = await open(t);
  await write(TWO);
  await writeShards(THREE);
  for (const enter of [
    () => write('{"shards": [{"password": "hidden"'),
    () => writeShards('{"shards": [{"name": "c", "pasword": "hidden"}]}'),
    () => writeIds("user,password\nu1,hidden\n"),
  ]) {
    await enter();
    assert.equal(await reload(), true);
    assert.doesNotMatch(await stored(page), /hidden/);
    await shows("Growth", "From 2 shards to 3, adding c");
    assert.equal(await page.getByLabel("Primary of c").inputValue(), "127.0.0.1:7005");
  }
});

test("where the browser stores nothing, the page works, and asks", async (t) => {
  const { page, write, reload, shows } = await open(t);
  await page.addInitScript(() =>
    Object.defineProperty(globalThis, "sessionStorage", {
      get: () => {
        throw new Error("forbidden");
      },
    }),
  );
  await reload();
  await write(TWO);
  await shows("Growth", "From 2 shards");
  assert.equal(await reload(), true);
});

test("a share link restores the page, with no credential and none of the user's ids", async (t) => {
  const { page, region, button, write, writeIds, share, shows } = await open(t);
  await write('{"shards": [{"name": "a", "primary": "localhost:7001", "pasword": "hidden"}]}');
  assert.equal(await share(), undefined);
  await write(WITH_SECRETS);
  await button("Add shard", region("Growth")).click();
  await page.getByLabel("How many").selectOption("1,000");
  await page.getByLabel("Id", { exact: true }).fill("hidden-id");
  await writeIds("hidden-pasted");
  const link = await share();
  assert.doesNotMatch(decodeURIComponent(link), /hidden/);
  assert.equal(page.url(), siteUrl);

  const opened = await open(t, link);
  await opened.shows("Route an id", "rediss://localhost:7001");
  await opened.shows("Distribution", "1,000 ids");
  await opened.shows("Growth", /From 1 shard to 3.*first name the server of b, c/);
  await opened.button("go on without them").click();

  await page.goto(link.slice(0, link.indexOf("primary")));
  await shows("Topology", "not valid JSON");
  await page.goBack();
  await shows("Topology", "hidden-password");
  await shows("Distribution", "hidden-pasted");
});

test("a page opened as a file offers no link to the user's own path, but a copy that holds the work", async (t) => {
  const { page, button, write, download, share } = await open(t, PAGE_FILE);
  await write(WITH_SECRETS);
  assert.equal(await share(), undefined);
  await button("Share").click();
  await page.getByText("a link to it opens on no other").waitFor();
  const copy = await download(button("Save as a file"));
  assert.doesNotMatch(copy, /hidden-(user|password|name|word)|www\/dist/);
  const path = join(temporaryFolder(), "shardwise.html");
  writeFileSync(path, copy);
  const opened = await open(t, pathToFileURL(path));
  await opened.shows("Route an id", "rediss://localhost:7001");
  await opened.shows("Distribution", "1,000,000 ids");
});
