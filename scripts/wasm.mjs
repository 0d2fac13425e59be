// Compiles a crate to WebAssembly with wasm-pack.
import { globSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { run } from "./run.mjs";

/**
 * Leaves `NAME.js`, `NAME.d.ts` and `NAME_bg.wasm` in a folder.
 * @param {{ crate: string, name: string, folder: string, cargo: string[] }} options `crate` is the crate's own folder.
 */
export function buildWasm({ crate, name, folder, cargo }) {
  const target = "wasm32-unknown-unknown";
  run("cargo", "fetch", "--quiet", "--target", target);
  // Panic messages name source files, and would otherwise publish the builder's home folder.
  const registry = join(process.env.CARGO_HOME ?? join(homedir(), ".cargo"), "registry", "src");
  const remap = globSync(join(registry, "*")).map((folder) => `--remap-path-prefix=${folder}=`);
  const flags = ["--config", `target.${target}.rustflags=${JSON.stringify(remap)}`];
  rmSync(folder, { recursive: true, force: true });
  // scripts/with-tools has put wasm-bindgen and wasm-opt on PATH, so wasm-pack need not download them.
  const how = ["--mode", "no-install", "--profile", "wasm", "--target", "web", "--no-pack"];
  run("wasm-pack", "--quiet", "build", ...how, "--out-dir", resolve(folder), "--out-name", name, crate, "--", ...flags, ...cargo);
}
