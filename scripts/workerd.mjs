// Runs a Worker in workerd on loopback, for the tests and the benchmarks.
import { convertV4MiniflareOptions, Miniflare } from "miniflare";
import { dirname } from "node:path";
import { unstable_readConfig as readConfig } from "wrangler";

const { compatibility_date: compatibilityDate } = readConfig({ config: "wrangler.toml" });

/** The modules that `make worker` builds. */
export const BUILT_WORKER = ["worker/build/index.js", "worker/build/index_bg.wasm"];

/**
 * Gives a URL that reaches the Worker directly, with no development proxy between.
 * @param {{ files?: string[] } & Partial<import("miniflare").V4WorkerOptions>} options The entry point is the first file.
 */
export async function startWorker({ files = BUILT_WORKER, ...options }) {
  /** @type {string[]} */
  const log = [];
  const miniflare = new Miniflare(
    convertV4MiniflareOptions({
      host: "127.0.0.1",
      port: 0,
      cf: false,
      compatibilityDate,
      modulesRoot: dirname(files[0]),
      modules: files.map((path) => ({ type: path.endsWith(".wasm") ? "CompiledWasm" : "ESModule", path })),
      unsafeDirectSockets: [{ host: "127.0.0.1", port: 0 }],
      handleStructuredLogs: ({ message }) => void log.push(message),
      ...options,
    }),
  );
  try {
    return { url: await miniflare.unsafeGetDirectURL(), miniflare, log, stop: () => miniflare.dispose() };
  } catch (error) {
    await miniflare.dispose();
    throw error;
  }
}
