// Builds the npm package in pkg/.
import { build } from "esbuild";
import { copyFileSync, cpSync, globSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { basename, resolve } from "node:path";
import { run } from "./run.mjs";
import { buildWasm } from "./wasm.mjs";

// "s" is within a kilobyte or two of "z", and inlines what routing needs.
const cargo = ["--config", 'profile.wasm.opt-level="s"'];
buildWasm({ crate: "wasm", name: "shardwise", folder: "js/generated", cargo: [...cargo, "--features", "planning"] });
buildWasm({ crate: "wasm", name: "shardwise", folder: "js/generated/routing", cargo });

rmSync("pkg", { recursive: true, force: true });
mkdirSync("pkg/cjs", { recursive: true });
run("tsc", "--project", "js", "--noEmit", "false", "--emitDeclarationOnly", "--outDir", "pkg/types");
// TypeScript takes a declaration for CommonJS only if it lies in a CommonJS folder.
cpSync("pkg/types", "pkg/cjs", { recursive: true });
writeFileSync("pkg/cjs/package.json", '{ "type": "commonjs" }\n');

/**
 * The source is written against the whole core. This gives the main entry the build that only routes.
 * @type {import("esbuild").Plugin}
 */
const routingCore = {
  name: "routing-core",
  setup: ({ onResolve }) =>
    onResolve({ filter: /\/generated\// }, ({ path }) => ({ path: resolve("js/generated/routing", basename(path)) })),
};
const ENTRIES = [
  { source: "js/src/index.ts", script: "index.js", workerd: "workerd.js", wasm: "shardwise", plugins: [routingCore] },
  { source: "js/src/planning/index.ts", script: "planning.js", workerd: "planning-workerd.js", wasm: "planning" },
];

for (const { source, script, workerd, wasm, plugins = [] } of ENTRIES) {
  const options = { entryPoints: [source], bundle: true, target: "es2022", plugins };
  // With the WebAssembly inside the script there is no file to find, so no bundler or server needs a setting.
  const inline = { ...options, loader: { ".wasm": "binary" } };
  await build({ ...inline, format: "esm", outfile: `pkg/${script}` });
  await build({ ...inline, format: "cjs", outfile: `pkg/cjs/${script}`, logOverride: { "empty-import-meta": "silent" } });
  // Workers may not compile bytes at run time, and import the module instead.
  await build({ ...options, format: "esm", outfile: `pkg/${workerd}`, loader: { ".wasm": "copy" }, assetNames: wasm });
}

copyFileSync("js/package.json", "pkg/package.json");
copyFileSync("docs/javascript.md", "pkg/README.md");
for (const file of globSync(["LICENSE-*", "topology.schema.json"])) copyFileSync(file, `pkg/${file}`);
