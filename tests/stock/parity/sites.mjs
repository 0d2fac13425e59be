// The two things that are compared: one Redis, and the proxy over two shards. Each has a `primary` that suffers the faults.
import { jsonLines } from "../../js/support.mjs";
import { Deployment, freePortsInARow, startServer } from "../deployment.mjs";
import { startRelay } from "./relay.mjs";

// On a busy machine the slow script might pass five seconds, after which Redis would answer BUSY.
const SETTINGS = ["appendonly yes", "busy-reply-threshold 30000", "repl-diskless-sync-delay 0"];

class Site {
  /** Whatever has to be stopped. */
  parts = [];

  constructor(name) {
    this.name = name;
  }

  async startServer(settings, options) {
    this.parts.push(await startServer([...SETTINGS, ...settings], options));
    return this.parts.at(-1);
  }

  /** Its port is not one that the system might give to another socket while the server is down. */
  async startPrimary({ port, folder } = {}) {
    this.primary = await this.startServer([], { port: port ?? String(await freePortsInARow(1)), folder });
  }

  /** There is one Sentinel, since several may split their vote, and make one side's failover far longer than the other's. */
  async startSentinel() {
    for (let replicas = 0; replicas < 2; replicas++) {
      const replica = await this.startServer([`replicaof 127.0.0.1 ${this.primary.port}`]);
      await replica.until("it has synchronized", async () => (await replica.ask("ROLE")).includes("connected"));
    }
    const settings = [`sentinel monitor main 127.0.0.1 ${this.primary.port} 1`, "sentinel down-after-milliseconds main 4500"];
    this.sentinel = await startServer(settings, { flags: ["--sentinel"] });
    this.parts.push(this.sentinel);
    await this.sentinel.until("it knows the replicas", async () => (await this.sentinel.ask("INFO")).includes("slaves=2"));
  }

  stop() {
    return Promise.all(this.parts.map((part) => part.stop()));
  }
}

export async function startPlain({ sentinel } = {}) {
  const site = new Site("on one Redis");
  await site.startPrimary();
  if (sentinel) {
    await site.startSentinel();
    site.relay = await startRelay(site.primary.port);
    site.parts.push(site.relay);
  }
  const { port } = site.relay ?? site.primary;
  return Object.assign(site, { port, pairPort: port, id: "main", servers: [site.primary] });
}

/** The site's `id` and `pairPort` lead to its `primary`. */
export async function startProxied(keys, { sentinel } = {}) {
  const [site, deployment] = [new Site("through the proxy"), new Deployment()];
  await site.startPrimary();
  if (sentinel) await site.startSentinel();
  const other = await site.startServer([]);
  const failing = sentinel ? { sentinels: [site.sentinel.address], master_name: "main" } : { primary: site.primary.address };
  const shards = [{ name: "a", ...failing }, { name: "b", primary: other.address }];
  deployment.write("topology.json", JSON.stringify({ keys, shards }));

  const ids = Array.from({ length: 10 }, (_, number) => `main${number}`);
  const routes = jsonLines(await deployment.shardwise("--json", "route", ...ids));
  const pairPort = await freePortsInARow(5);
  const port = pairPort + 4;
  await deployment.startProxy("--listen", `127.0.0.1:${port}`, "--pairs", `127.0.0.1:${pairPort}`);
  site.parts.push(deployment.proxy);
  const id = ids.find((_, at) => routes[at].index === 0);
  return Object.assign(site, { port, pairPort, id, servers: [site.primary, other], proxy: deployment.proxy });
}
