// Runs a command on an id's shard with ioredis.
//
//   npm install shardwise ioredis
//   node ioredis.mjs topology.json write user1 SET cart:user1 apples
//   node ioredis.mjs topology.json read user1 GET cart:user1
import { Redis } from "ioredis";
import { readFileSync } from "node:fs";
import { Router } from "shardwise";

const [file, role, id, command, ...args] = process.argv.slice(2);
const router = new Router(readFileSync(file, "utf8"));

/** @type {Map<string, Redis>} */
const connections = new Map();

/**
 * The connection to an id's primary, or for a read to one of its replicas.
 * @type {(id: string, role: "read" | "write") => Redis}
 */
function connectionFor(id, role) {
  const route = router.route(id);
  if (route.moving) throw new Error(`${id} is moving from ${route.from.shard} to ${route.to.shard}; try again later`);
  if (route.primary === null) throw new Error("for a Sentinel shard, give ioredis its sentinels and master_name");
  const address = (role === "read" && route.replicas[0]) || route.primary;
  const url = `${address.startsWith("rediss://") ? "" : "redis://"}${address}/${route.database}`;
  // Routes hold no credentials.
  if (!connections.has(url)) connections.set(url, new Redis(url, { password: process.env.REDIS_PASSWORD }));
  return connections.get(url);
}

try {
  console.log(await connectionFor(id, role).call(command, ...args));
} finally {
  for (const connection of connections.values()) connection.disconnect();
}
