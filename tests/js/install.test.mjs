// The package as users get it: packed, then installed in a project outside the checkout.
import assert from "node:assert/strict";
import { copyFileSync, globSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { before, test } from "node:test";
import { build, createServer, preview } from "vite";
import { startChromium } from "../../scripts/chromium.mjs";
import { startWorker } from "../../scripts/workerd.mjs";
import { examplesIn, run, temporaryFolder, TWO } from "./support.mjs";

const project = temporaryFolder();
const inProject = { cwd: project };
const write = (name, text) => writeFileSync(join(project, name), text);
const node = (...args) => run(process.execPath, args, inProject);
const imports = (main = "shardwise", planning = "shardwise/planning") =>
  `import { Router, hash } from "${main}"; import { analyze } from "${planning}";`;
const ROUTED = `new Router(${JSON.stringify(TWO)}).route("user2").shard + hash("😀")
  + analyze(${JSON.stringify(TWO)}, { generate: "uuid", count: 1000 }).verdict`;
const EXPECTED = "b7308599even";
const page = (...from) =>
  `<!doctype html><meta charset="utf-8"><script type="module">
    ${imports(...from)}
    document.body.innerHTML = "<output>" + ${ROUTED} + "</output>";
  </script>`;

before(async () => {
  const tarball = (await run("npm", ["pack", "--silent", resolve("pkg")], inProject)).trim();
  write("package.json", '{ "private": true }');
  await run("npm", ["install", "--offline", "--no-audit", "--no-fund", `./${tarball}`], inProject);
});

test("Node imports it and requires it", async () => {
  write("esm.mjs", `${imports()} process.stdout.write(${ROUTED});`);
  const requires = 'const { Router, hash } = require("shardwise"), { analyze } = require("shardwise/planning");';
  write("common.cjs", `${requires} process.stdout.write(${ROUTED});`);
  assert.equal(await node("esm.mjs"), EXPECTED);
  assert.equal(await node("--no-experimental-require-module", "common.cjs"), EXPECTED);
});

test("its types are precise in both module systems", async () => {
  const source = `
    import { Router, validate, type Problem, type TopologyFile } from "shardwise";
    import { analyze, plan, Tally, type Verdict } from "shardwise/planning";
    const topology: TopologyFile = { shards: [{ name: "a", primary: "127.0.0.1" }] };
    const route = new Router(topology).route(1n);
    // @ts-expect-error A moving route has no primary.
    route.primary;
    export const primary: string | null = route.moving ? route.to.primary : route.primary;
    export const problems: readonly Problem[] = validate("{}").problems;
    // @ts-expect-error An object is no id.
    new Router(topology).route({});
    export const verdict: Verdict = new Tally({ topology }).report().distribution.verdict;
    export const moving: Router = new Router(plan(topology, topology, { rebalance: true, ids: [1, "a"] }).topology);
    // @ts-expect-error No distribution was asked for.
    new Tally({ sweep: 8 }).report().distribution.verdict;
    // @ts-expect-error There is no such kind.
    analyze(topology, { generate: "guid" });
    // @ts-expect-error A string is not a list of ids.
    analyze(topology, "a");`;
  write("typed.mts", source);
  write("typed.cts", source);
  await run("tsc", ["--noEmit", "--strict", "--module", "node16", "--lib", "es2022", "typed.mts", "typed.cts"], inProject);
  for (const file of globSync(join(project, "node_modules/shardwise/**/*.d.ts"))) {
    assert.doesNotMatch(readFileSync(file, "utf8").replaceAll(/\/\*[^]*?\*\//g, ""), /\bany\b/, file);
  }
});

test("it runs in Chromium: in a plain page, under Vite's server and from Vite's build", async (t) => {
  const browser = await startChromium();
  t.after(() => browser.close());
  const loopback = { host: "127.0.0.1", port: 0 };
  const vite = { root: project, configFile: false, logLevel: "error", server: loopback, preview: loopback };
  async function shows(server, path = "") {
    try {
      const tab = await browser.newPage();
      await tab.goto(server.resolvedUrls.local[0] + path);
      assert.equal(await tab.textContent("output"), EXPECTED);
    } finally {
      await server.close();
    }
  }

  write("index.html", page());
  await shows(await (await createServer(vite)).listen());
  await build(vite);
  await shows(await preview(vite));
  // The preview server sends files as they are.
  write("dist/plain.html", page("./index.js", "./planning.js"));
  for (const file of ["index.js", "planning.js"]) {
    copyFileSync(join(project, "node_modules/shardwise", file), join(project, "dist", file));
  }
  await shows(await preview(vite), "plain.html");
});

test("it runs in someone else's Worker", async (t) => {
  write("app.js", `${imports()} export default { fetch: () => new Response(${ROUTED}) };`);
  write("wrangler.toml", 'name = "app"\nmain = "app.js"\ncompatibility_date = "2026-09-01"\n');
  await run("wrangler", ["deploy", "--dry-run", "--outdir", "bundle"], inProject);
  const worker = await startWorker({ files: [join(project, "bundle/app.js"), ...globSync(`${project}/bundle/*.wasm`)] });
  t.after(worker.stop);
  assert.equal(await (await fetch(worker.url)).text(), EXPECTED);
});

test("the manual's examples print what it says", async () => {
  const examples = examplesIn("docs/javascript.md", "js", "text");
  assert.ok(examples.length >= 5);
  for (const { code, output } of examples) assert.equal(await node("--input-type=module", "--eval", code), output);
});
