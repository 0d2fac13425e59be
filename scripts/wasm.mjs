// Compiles a crate to WebAssembly, with its bindings.
import { rmSync } from "node:fs";
import { join } from "node:path";
import { run } from "./run.mjs";

/**
 * Leaves `NAME.js`, `NAME.d.ts` and `NAME_bg.wasm` in a folder.
 * @param {{ crate: string, folder: string, cargo?: string[] }} options
 */
export function buildWasm({ crate, folder, cargo = [] }) {
  const target = "wasm32-unknown-unknown";
  const name = crate.replaceAll("-", "_");
  run("cargo", "build", "--lib", "--package", crate, "--target", target, "--profile", "wasm", ...cargo);
  const compiled = join(process.env.CARGO_TARGET_DIR ?? "target", target, "wasm", `${name}.wasm`);
  rmSync(folder, { recursive: true, force: true });
  run("wasm-bindgen", compiled, "--target", "web", "--omit-default-module-path", "--out-dir", folder);
  const wasm = join(folder, `${name}_bg.wasm`);
  run("wasm-opt", wasm, "-Os", "--strip-debug", "--strip-producers", "--output", wasm);
}
