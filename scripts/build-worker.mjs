// Builds the Worker in worker/build/.
import { build } from "esbuild";
import { buildWasm } from "./wasm.mjs";

// The Worker has room to be compiled for speed.
const cargo = ["--config", "profile.wasm.opt-level=3"];
buildWasm({ crate: "worker", name: "shardwise_worker", folder: "worker/generated", cargo });
await build({
  entryPoints: ["worker/entry.js"],
  outfile: "worker/build/index.js",
  bundle: true,
  format: "esm",
  external: ["cloudflare:*"],
  loader: { ".wasm": "copy" },
  assetNames: "index_bg",
});
