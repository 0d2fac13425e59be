// Real servers, a proxy and programs, each a process that ends with the test file.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { CLI, freePort, run, temporaryFolder, until } from "../js/support.mjs";

const running = new Set();

// Each has a process group of its own, so that the children of a shell script end too.
function endAll() {
  for (const child of running) process.kill(-child.pid, "SIGKILL");
  running.clear();
}
process.setMaxListeners(0);
after(endAll);
process.on("exit", endAll);
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

/** A process, with the lines that it has printed so far. */
export class Program {
  lines = [];
  log = "";

  constructor(name, [program, ...args], options = {}) {
    this.name = name;
    this.child = spawn(program, args, { detached: true, ...options });
    running.add(this.child);
    this.child.on("exit", () => running.delete(this.child));
    this.ended = once(this.child, "close");
    createInterface(this.child.stdout).on("line", (line) => this.lines.push(line));
    this.child.stderr.on("data", (text) => (this.log += text));
  }

  get alive() {
    return running.has(this.child);
  }

  /** Ends the process and its children, which may have outlived it. */
  async stop() {
    try {
      process.kill(-this.child.pid, "SIGKILL");
    } catch (error) {
      if (error.code !== "ESRCH") throw error;
    }
    await this.ended;
  }

  /** Waits for a condition, and fails with the program's last words if it ends or the condition never holds. */
  async until(what, condition) {
    try {
      return await until(what, () => {
        if (!this.alive) throw new Error(`ended before ${what}`);
        return condition();
      });
    } catch (error) {
      const said = [...this.lines.slice(-12), this.log.slice(0, 4000)].join("\n");
      throw new Error(`${this.name} ${error.message}:\n${said}`, { cause: error });
    }
  }
}

/** The first of some loopback ports that nothing listens on, below those that the system hands out. */
export function freePortsInARow(count) {
  return until("free ports", async () => {
    const first = 20000 + Math.floor(Math.random() * 5000);
    const probes = Array.from({ length: count }, (_, at) => createServer().listen(first + at, "127.0.0.1"));
    const outcomes = await Promise.allSettled(probes.map((probe) => once(probe, "listening")));
    await Promise.all(probes.map((probe) => once(probe.close(), "close")));
    return outcomes.every(({ status }) => status === "fulfilled") && first;
  });
}

/** A server that is given the port and folder of one that has ended takes its place. */
export async function startServer(settings, { flags = [], port, folder = temporaryFolder() } = {}) {
  port ??= await freePort();
  writeFileSync(join(folder, "redis.conf"), ["bind 127.0.0.1", `port ${port}`, ...settings, ""].join("\n"));
  const server = new Program("redis-server", ["redis-server", "./redis.conf", ...flags], { cwd: folder });
  const ask = (...words) => run("redis-cli", ["-h", "127.0.0.1", "-p", port, ...words]);
  await server.until("it listens", () => ask("PING").catch(() => false));
  return Object.assign(server, { port, folder, address: `127.0.0.1:${port}`, ask });
}

/** A primary, then its replicas. */
export async function startServers(replicas) {
  const settings = ["repl-diskless-sync-delay 0"];
  const servers = [await startServer(settings)];
  while (servers.length <= replicas) {
    const replica = await startServer([...settings, `replicaof 127.0.0.1 ${servers[0].port}`]);
    await replica.until("it has synchronized", async () => (await replica.ask("ROLE")).includes("connected"));
    servers.push(replica);
  }
  return servers;
}

/** Three Sentinels that watch a primary under the name "main", once they know each other. */
export async function startSentinels(primary) {
  const settings = [
    `sentinel monitor main 127.0.0.1 ${primary.port} 2`,
    "sentinel down-after-milliseconds main 4000",
    "sentinel failover-timeout main 10000",
  ];
  const sentinels = [];
  while (sentinels.length < 3) sentinels.push(await startServer(settings, { flags: ["--sentinel"] }));
  for (const sentinel of sentinels) {
    await sentinel.until("it knows the others", async () => (await sentinel.ask("INFO")).includes("sentinels=3"));
  }
  return sentinels;
}

/** An operator's folder, with its topology.json. */
export class Deployment {
  folder = temporaryFolder();

  write(name, text) {
    writeFileSync(join(this.folder, name), text);
  }

  edit(change) {
    const topology = JSON.parse(readFileSync(join(this.folder, "topology.json"), "utf8"));
    change(topology);
    this.write("topology.json", JSON.stringify(topology, null, 2));
  }

  shardwise(...args) {
    return run(CLI, args, { cwd: this.folder });
  }

  /** Gives the ports that the proxy prints. */
  async startProxy(...args) {
    this.proxy = new Program("the proxy", [CLI, "proxy", "--json", "--state", "state", ...args], { cwd: this.folder });
    return JSON.parse(await this.proxy.until("it listens", () => this.proxy.lines[0])).ports;
  }
}

/** Compiles a folder of Java against a folder of jars, and gives the start of a command that runs a class of it. */
export async function compileJava(sources, jars, ...resources) {
  const classes = temporaryFolder();
  const quick = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];
  await run("javac", [...quick.map((flag) => `-J${flag}`), "-encoding", "UTF-8", "-cp", `${jars}/*`, "-d", classes, ...sources]);
  return ["java", ...quick, "-cp", [classes, ...resources, `${jars}/*`].join(":")];
}
