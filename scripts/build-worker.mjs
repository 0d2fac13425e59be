// Builds the Worker in worker/build/.
import { build } from "esbuild";
import { buildWasm } from "./wasm.mjs";

buildWasm({ crate: "shardwise-worker", folder: "worker/generated" });
await build({
  entryPoints: ["worker/entry.js"],
  outfile: "worker/build/index.js",
  bundle: true,
  format: "esm",
  external: ["cloudflare:*"],
  loader: { ".wasm": "copy" },
  assetNames: "index_bg",
});
