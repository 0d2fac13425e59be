// Generated, pasted and dropped ids.
import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { countsOf, startPlayground } from "./playground.mjs";
import { startPostgres } from "./postgres.mjs";
import { THREE, TWO } from "./support.mjs";

const { open } = await startPlayground();
const BOX = "one on each line";
const numbered = (count) => Array.from({ length: count }, (_, n) => `user${n * 7}`);

test("generated, pasted, chosen and dropped ids are counted as the package counts them", async (t) => {
  const { page, region, write, writeIds, drop, shows, counts } = await open(t);
  await write(THREE);
  await page.getByLabel("Kind of id").selectOption("Chinese names");
  await page.getByLabel("How many").selectOption("10,000");
  assert.deepEqual(await counts(), countsOf(THREE, { generate: "chinese", count: 10_000 }));

  await writeIds("007\n\nuser1 \n用户");
  await shows("Distribution", /line 3: "user1 " begins or ends with white space.*Too few ids/);
  assert.deepEqual(await counts(), countsOf(THREE, ["007", "user1 ", "用户"]));

  const ids = Array.from({ length: 100_000 }, (_, n) => `00${n * n}`);
  const buffer = Buffer.from(`\ufeffExport\r\ncity\tuser\r\n${ids.map((id) => `x\t${id}\r\n`).join("")}`, "utf16le");
  await page.getByRole("radio", { name: "File" }).check();
  await page.getByLabel("File of ids").setInputFiles({ name: "users.txt", mimeType: "text/plain", buffer });
  await page.getByLabel("Column of ids").selectOption("2: user");
  assert.deepEqual(await counts(), countsOf(THREE, ids));

  await drop("names.csv", "name\nant\nbee\n");
  await shows("Distribution", "names.csv");
  await page.getByLabel("The first row").selectOption("Is a header");
  assert.deepEqual(await counts(), countsOf(THREE, ["ant", "bee"]));
  await write(TWO);
  assert.deepEqual(await counts(), countsOf(TWO, ["ant", "bee"]));
  await drop("latin.txt", Buffer.from("a\né\n", "latin1"), region("Topology").locator(".cm-content"));
  await shows("Distribution", /line 2: .*UTF-8/);
  assert.equal(await page.locator(".distribution").count(), 0);
  await drop("empty.txt", "");
  await shows("Distribution", "There are no ids");
});

test("the guess about a header can be changed either way", async (t) => {
  const { page, write, writeIds, drop, shows, counts } = await open(t);
  await write(THREE);
  const ids = numbered(30);
  await drop("users.csv", ["admin", ...ids].join("\n"));
  await shows("Distribution", "users.csv");
  await page.getByLabel("The first row").selectOption("Holds an id");
  assert.deepEqual(await counts(), countsOf(THREE, ["admin", ...ids]));
  await writeIds(["col1", ...ids].join("\n"));
  await shows("Distribution", "31 ids");
  await page.getByLabel("The first row").selectOption("Is a header");
  assert.deepEqual(await counts(), countsOf(THREE, ids));
});

test("an edit of pasted CSV keeps its column, and another text does not", async (t) => {
  const { page, write, writeIds, paste, shows, counts } = await open(t);
  await write(THREE);
  await writeIds("city,user\nOslo,u1\nRome,u2\n");
  await page.getByLabel("Column of ids").selectOption("2: user");
  await paste(BOX, "Lima,u3\n");
  assert.deepEqual(await counts(), countsOf(THREE, ["u1", "u2", "u3"]));
  await writeIds("user,city\nu1,Oslo\nu2,Rome\n");
  await shows("Distribution", "The ids were not counted");
});

test("a long paste adds to the box, which draws only the lines in view", async (t) => {
  const { page, region, box, write, writeIds, paste, shows, counts } = await open(t);
  await write(THREE);
  await writeIds("user-0\n");
  await paste(BOX, numbered(200_000).join("\n"));
  assert.deepEqual(await counts(), countsOf(THREE, ["user-0", ...numbered(200_000)]));
  await box(BOX).press("ControlOrMeta+a");
  assert.ok((await region("Distribution").locator(".cm-line").count()) < 500);
  await page.keyboard.type("7");
  await shows("Distribution", /\D1 id/);
});

test("what is left out or looks rewritten is named with its line, and a refusal has a way out", async (t) => {
  const { page, write, writeIds, drop, shows, counts } = await open(t);
  await write(THREE);
  await writeIds("user_id\n1001\nNULL\n1002\n9.00001E+13\n");
  await shows(
    "Distribution",
    /“user_id” is read as the header.*line 3: "NULL" marks a missing value.*line 5: .*spreadsheet/,
  );
  assert.deepEqual(await counts(), countsOf(THREE, ["1001", "1002", "9.00001E+13"]));

  await writeIds("'u1'\n'u2'\n");
  await shows("Distribution", /not counted: line 1: .*Each whole line/);
  await page.getByLabel("Column of ids").selectOption("Each whole line is an id");
  assert.deepEqual(await counts(), countsOf(THREE, ["'u1'", "'u2'"]));
  await drop("ids.txt.gz", gzipSync("1001\n"));
  await shows("Distribution", /not counted: .*archive/);
});

test("what psql prints gives its ids, or a refusal that says how to export them", async (t) => {
  const psql = await startPostgres(t);
  const { page, write, writeIds, shows, counts } = await open(t);
  const select = (columns) =>
    `SELECT ${columns} FROM (VALUES ('ann', 1007), ('bo', 14), ('cy', 250)) AS users (login, id)`;
  const expected = countsOf(THREE, ["1007", "14", "250"]);
  await write(THREE);
  await writeIds(await psql("-c", select("id")));
  await shows("Distribution", /not counted: line 2 is the border of a printed table.*psql --csv/);
  await writeIds(await psql("--csv", "-c", select("id")));
  assert.deepEqual(await counts(), expected);
  await writeIds(await psql("-A", "-c", select("id")));
  await shows("Distribution", 'line 5: "(3 rows)" is printed around a table');
  assert.deepEqual(await counts(), expected);
  await writeIds(await psql("-A", "-c", select("*")));
  await page.getByLabel("Column of ids").selectOption("2: id");
  assert.deepEqual(await counts(), expected);
});

test("chance in a thousand random UUIDs is not named as a bad shard count", async (t) => {
  const { page, region, settled } = await open(t);
  await page.getByLabel("Kind of id").selectOption("UUIDs");
  await page.getByLabel("How many").selectOption("1,000");
  for (const seed of [1, 7, 12, 27]) {
    await page.getByLabel("Seed").fill(String(seed));
    await page.getByLabel("Seed").blur();
    await settled();
    assert.doesNotMatch(await region("Shard counts").textContent(), /Bad counts/, `seed ${seed}`);
  }
});

async function startLongRun({ page }) {
  await page.getByLabel("Up to").selectOption("1,024 shards");
  await page.getByLabel("How many").selectOption("100,000,000");
  await page.getByRole("progressbar").waitFor();
}

test("a long run shows progress, leaves the page usable, and stays cancelled after a double click", async (t) => {
  const user = await open(t);
  const { page, button, shows } = user;
  await startLongRun(user);
  await page.getByLabel("Id", { exact: true }).fill("user2");
  await shows("Route an id", "357031099");
  const closed = Promise.any(page.workers().map((it) => it.waitForEvent("close")));
  await Promise.all([closed, button("Cancel").dblclick({ delay: 50 })]);
  await shows("Distribution", "Cancelled");
  assert.equal(await page.locator(".distribution").count(), 0);
  await button("Run again").click();
  await button("Cancel").waitFor();
  await page.getByLabel("How many").selectOption("10,000");
  await shows("Distribution", "10,000 ids");
});

test("figures of earlier input fade, and cannot be exported", async (t) => {
  const user = await open(t);
  const { page, region, write, shows } = user;
  async function assertStale(name) {
    const result = await region(name).locator(".result").elementHandle();
    await page.waitForFunction((it) => globalThis.getComputedStyle(it).opacity < 0.5, result);
    await region(name)
      .locator(".result button")
      .evaluateAll((all) => all.forEach((it) => it.focus()));
    assert.equal(await region(name).locator(".result :focus").count(), 0);
  }
  await write("{");
  for (const name of ["Distribution", "Route an id"]) await assertStale(name);
  await write(THREE);
  await startLongRun(user);
  await write(TWO);
  await shows("Topology", "2 shards");
  for (const name of ["Distribution", "Shard counts"]) await assertStale(name);
});
