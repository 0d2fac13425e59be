// Real Redis servers behind a real proxy, and the commands that an operator runs on them.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Redis } from "ioredis";
import { CLI, run, startRedis, temporaryFolder } from "./support.mjs";

export const FULL_TOKEN = "full+token/for=tests";
export const READ_TOKEN = "read-token-for-tests";
const TOKENS = { SHARDWISE_PROXY_TOKEN: FULL_TOKEN, SHARDWISE_PROXY_READ_TOKEN: READ_TOKEN };

/** Runs a command on one server, past the proxy. */
export async function direct({ address }, ...command) {
  const server = new Redis(`redis://${address}`);
  try {
    return await server.call(...command);
  } finally {
    server.disconnect();
  }
}

/** Two empty shards under these settings. `stop` ends them, and all else that was started through the result. */
export async function startDeployment(settings) {
  const file = join(temporaryFolder(), "topology.json");
  const [servers, proxies] = [await Promise.all([startRedis(), startRedis()]), []];
  const shard = ({ address }, index) => ({ name: "abcdef"[index], primary: address });
  writeFileSync(file, JSON.stringify({ ...settings, shards: servers.map(shard) }));
  const read = () => JSON.parse(readFileSync(file, "utf8"));

  /** Starts a server and lists it in the file, which leaves `migrate` to be run. */
  async function addShard() {
    const topology = read();
    servers.push(await startRedis());
    topology.shards.push(servers.map(shard).at(-1));
    writeFileSync(file, JSON.stringify(topology));
  }

  async function startProxy({ env = TOKENS, http = "127.0.0.1:0", args = [] } = {}) {
    const ports = ["--listen", "127.0.0.1:0", "--http", http, "--state", temporaryFolder()];
    const proxy = spawn(CLI, ["--topology", file, "proxy", "--json", "--threads", "2", ...ports, ...args], { env });
    const ended = once(proxy, "close");
    let log = "";
    proxy.stderr.on("data", (text) => (log += text));
    const stop = (signal = "SIGKILL") => (proxy.kill(signal), ended);
    proxies.push({ stop });
    for await (const line of createInterface(proxy.stdout)) {
      const port = JSON.parse(line).ports?.find(({ kind }) => kind === "http");
      if (port) return { url: `http://${port.address}`, log: () => log, stop };
      log += line;
    }
    await ended;
    throw new Error(log);
  }

  return {
    file,
    servers,
    read,
    addShard,
    startProxy,
    shardwise: (args, env = {}) => run(CLI, ["--topology", file, ...args], { env }),
    stop: () => Promise.all([...proxies, ...servers].map(({ stop }) => stop())),
  };
}
