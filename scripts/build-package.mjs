// Builds the npm package in pkg/.
import { build } from "esbuild";
import { copyFileSync, cpSync, globSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { run } from "./run.mjs";
import { buildWasm } from "./wasm.mjs";

// "s" is within a kilobyte or two of "z", and inlines what routing needs.
const cargo = ["--features", "wasm", "--config", 'profile.wasm.opt-level="s"'];
buildWasm({ crate: "shardwise", folder: "js/generated", cargo });

rmSync("pkg", { recursive: true, force: true });
mkdirSync("pkg/cjs", { recursive: true });
run("tsc", "--project", "js", "--noEmit", "false", "--emitDeclarationOnly", "--outDir", "pkg/types");
// TypeScript takes a declaration for CommonJS only if it lies in a CommonJS folder.
cpSync("pkg/types", "pkg/cjs", { recursive: true });
writeFileSync("pkg/cjs/package.json", '{ "type": "commonjs" }\n');

// With the WebAssembly inside the script there is no file to find, so no bundler or server needs a setting.
const options = { entryPoints: ["js/src/index.ts"], bundle: true, target: "es2022" };
const inline = { ...options, loader: { ".wasm": "binary" } };
await build({ ...inline, format: "esm", outfile: "pkg/index.js" });
await build({ ...inline, format: "cjs", outfile: "pkg/cjs/index.js", logOverride: { "empty-import-meta": "silent" } });
// Workers may not compile bytes at run time, and import the module instead.
await build({ ...options, format: "esm", outfile: "pkg/workerd.js", loader: { ".wasm": "copy" }, assetNames: "shardwise" });

copyFileSync("js/package.json", "pkg/package.json");
copyFileSync("docs/javascript.md", "pkg/README.md");
for (const file of globSync(["LICENSE-*", "topology.schema.json"])) copyFileSync(file, `pkg/${file}`);
