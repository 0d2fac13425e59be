// Deploys the Worker. Unless it follows a proxy, it gets the topology that the Redis servers follow.
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { unstable_readConfig as readConfig } from "wrangler";
import { run } from "./run.mjs";

const USAGE = `usage: make deploy ARGS="[OPTION...]"
  -t, --topology FILE  The topology (default: $SHARDWISE_TOPOLOGY, then topology.json)
  -c, --config FILE    The wrangler configuration (default: wrangler.toml)
  -e, --env NAME       The wrangler environment
  --topology-only      With KV: publish the topology and leave the Worker's code as it is
  --local              With KV: publish to the namespace that \`wrangler dev\` reads
  --dry-run            Check and build, and publish nothing`;
const VARIABLE_BYTES = 5 * 1024;

/** @type {(message: string, status?: number) => never} */
const fail = (message, status = 1) => {
  console.error(message);
  process.exit(status);
};

function readOptions() {
  const options = /** @type {const} */ ({
    topology: { type: "string", short: "t" },
    config: { type: "string", short: "c", default: "wrangler.toml" },
    env: { type: "string", short: "e" },
    "topology-only": { type: "boolean" },
    local: { type: "boolean" },
    "dry-run": { type: "boolean" },
  });
  try {
    return parseArgs({ options }).values;
  } catch (error) {
    return fail(`${error.message}\n${USAGE}`, 2);
  }
}

/** @type {(file?: string) => string} */
function checkedTopology(file) {
  const shardwise = join(process.env.CARGO_TARGET_DIR ?? "target", "debug", "shardwise");
  const args = [...(file ? ["--topology", file] : []), "export"];
  const stdio = ["ignore", "pipe", "inherit"];
  const { status, stdout, error } = spawnSync(shardwise, args, { stdio, encoding: "utf8", maxBuffer: Infinity });
  if (error) throw error;
  return status === 0 ? stdout.trim() : fail("Nothing was published.");
}

/** @type {(topology: string, args: string[]) => void} */
function putInKv(topology, args) {
  const folder = mkdtempSync(join(tmpdir(), "shardwise-"));
  process.on("exit", () => rmSync(folder, { recursive: true }));
  const file = join(folder, "topology.json");
  writeFileSync(file, topology);
  run("wrangler", "kv", "key", "put", "topology", "--path", file, "--binding", "TOPOLOGY_KV", ...args);
}

const options = readOptions();
const { config, env, local } = options;
const where = ["--config", config, ...(env ? ["--env", env] : [])];
const deploy = ["deploy", ...where, ...(options["dry-run"] ? ["--dry-run"] : [])];
const leavesCode = options["topology-only"] || local;
const settings = readConfig({ config, env }, { hideWarnings: true });
const kv = settings.kv_namespaces.find(({ binding }) => binding === "TOPOLOGY_KV");

if (settings.vars.TOPOLOGY_URL) {
  if (options.topology || leavesCode) fail(`${config} sets TOPOLOGY_URL, so there is no topology to publish.`, 2);
  run("wrangler", ...deploy);
  process.exit();
}
if (leavesCode && !kv) fail(`--topology-only and --local need a TOPOLOGY_KV namespace in ${config}.`, 2);
if (kv && "TOPOLOGY" in settings.vars) fail(`${config} has both TOPOLOGY and TOPOLOGY_KV. Remove one of them.`);

const topology = checkedTopology(options.topology);
const bytes = Buffer.byteLength(topology);
if (kv) {
  // `wrangler dev` reads the preview namespace if there is one, and a deployed Worker never does.
  const namespace = [local ? "--local" : "--remote", `--preview=${Boolean(local && kv.preview_id)}`];
  if (options["dry-run"]) console.log(`--dry-run: ${bytes} bytes would go to the key "topology" in TOPOLOGY_KV.`);
  else putInKv(topology, [...where, ...namespace]);
  if (!leavesCode) run("wrangler", ...deploy);
} else if (bytes > VARIABLE_BYTES) {
  fail(`The topology is ${bytes} bytes, and a variable holds ${VARIABLE_BYTES}. Bind TOPOLOGY_KV in ${config}.`);
} else {
  run("wrangler", ...deploy, "--var", `TOPOLOGY:${topology}`);
  console.error("The topology is part of this version, so a rollback also rolls it back. TOPOLOGY_URL avoids that.");
}
