// Builds the playground in www/dist/ as one page that needs no other file, so its policy can forbid every request.
import { build } from "esbuild";
import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";

/** @type {(entry: string, options?: import("esbuild").BuildOptions) => Promise<string>} */
async function bundle(entry, options) {
  const { outputFiles } = await build({ entryPoints: [entry], bundle: true, minify: true, write: false, ...options });
  const { text } = outputFiles[0];
  if (/<\/(script|style)|<!--/i.test(text)) throw new Error(`${entry} cannot be put inside a page`);
  return text;
}

/**
 * The page and its threads run the same copy of the package's text, which leaves the package in a global.
 * @type {import("esbuild").Plugin}
 */
const packageFromGlobal = {
  name: "package-from-global",
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^shardwise\/planning$/ }, ({ path }) => ({ path, namespace: "global" }));
    onLoad({ filter: /./, namespace: "global" }, () => ({ contents: "module.exports = shardwise" }));
  },
};

const script = { format: "iife", target: "es2022", plugins: [packageFromGlobal] };
const core = await bundle("pkg/planning.js", { ...script, globalName: "shardwise" });
const thread = await bundle("www/src/jobs/thread.ts", script);
const page = await bundle("www/src/main.tsx", { ...script, define: { THREAD_SOURCE: JSON.stringify(thread) } });
const style = await bundle("www/style.css");
const icon = `data:image/svg+xml,${encodeURIComponent(readFileSync("www/icon.svg", "utf8").trim())}`;

/** @type {(text: string) => string} */
const digest = (text) => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
const policy = [
  "default-src 'none'",
  `script-src ${digest(core)} ${digest(page)} 'wasm-unsafe-eval'`,
  `style-src ${digest(style)}`,
  "worker-src blob:",
  "img-src data:",
  "base-uri 'none'",
  "form-action 'none'",
].join("; ");

const parts = { policy, icon, style, core, page };
rmSync("www/dist", { recursive: true, force: true });
mkdirSync("www/dist");
// Cloudflare reads this file. On another host the page's own policy holds, which lacks only frame-ancestors.
writeFileSync(
  "www/dist/_headers",
  `/*\n  Content-Security-Policy: ${policy}; frame-ancestors 'none'\n  X-Content-Type-Options: nosniff\n`,
);
writeFileSync(
  "www/dist/index.html",
  readFileSync("www/index.html", "utf8").replaceAll(/{{(\w+)}}/g, (_, name) => parts[name]),
);
