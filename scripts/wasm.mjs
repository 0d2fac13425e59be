// Compiles a crate to WebAssembly, with its bindings.
import { globSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { run } from "./run.mjs";

/**
 * Leaves `NAME.js`, `NAME.d.ts` and `NAME_bg.wasm` in a folder.
 * @param {{ crate: string, folder: string, cargo?: string[] }} options
 */
export function buildWasm({ crate, folder, cargo = [] }) {
  const target = "wasm32-unknown-unknown";
  const name = crate.replaceAll("-", "_");
  run("cargo", "fetch", "--quiet", "--target", target);
  // Panic messages name source files, and would otherwise publish the builder's home folder.
  const registry = join(process.env.CARGO_HOME ?? join(homedir(), ".cargo"), "registry", "src");
  const remap = globSync(join(registry, "*")).map((folder) => `--remap-path-prefix=${folder}=`);
  const flags = ["--config", `target.${target}.rustflags=${JSON.stringify(remap)}`];
  // Cargo skips link-time optimisation for a crate that is also built as an rlib.
  const library = ["--package", crate, "--lib", "--crate-type", "cdylib"];
  run("cargo", "rustc", ...library, "--target", target, "--profile", "wasm", ...flags, ...cargo);
  const compiled = join(process.env.CARGO_TARGET_DIR ?? "target", target, "wasm", `${name}.wasm`);
  rmSync(folder, { recursive: true, force: true });
  run("wasm-bindgen", compiled, "--target", "web", "--omit-default-module-path", "--out-dir", folder);
  const wasm = join(folder, `${name}_bg.wasm`);
  run("wasm-opt", wasm, "-Os", "--strip-debug", "--strip-producers", "--output", wasm);
}
