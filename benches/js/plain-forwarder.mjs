// The peer: a Node server that forwards Upstash's JSON commands with ioredis, routing by what follows the key's colon.
// It prints its port. Arguments: the token, `auto` or `explicit` for how it pipelines, and the shards' addresses.
import { Redis } from "ioredis";
import { createServer } from "node:http";
import { bkdr } from "./plain-router.mjs";

const [token, pipelining, ...addresses] = process.argv.slice(2);
const shards = addresses.map((address) => new Redis(`redis://${address}`, { enableAutoPipelining: pipelining === "auto" }));
const authorization = `Bearer ${token}`;

/** @typedef {[string, string, ...string[]]} Command */

/** @type {(command: Command) => number} */
const shardOf = ([, key]) => bkdr(key.slice(key.indexOf(":") + 1)) % shards.length;
/** @type {(error: Error | null, result?: unknown) => object} */
const outcome = (error, result) =>
  error ? { error: error.message } : { result: typeof result === "string" && result !== "OK" ? btoa(result) : result };

/** @type {(command: Command) => Promise<object>} */
const one = (command) => shards[shardOf(command)].call(...command).then((result) => outcome(null, result), outcome);

/** @type {(commands: Command[]) => Promise<object[]>} */
async function many(commands) {
  if (pipelining === "auto") return Promise.all(commands.map(one));
  const pipelines = shards.map((shard) => shard.pipeline());
  const places = commands.map((command) => {
    const shard = shardOf(command);
    return [shard, pipelines[shard].call(...command).length - 1];
  });
  const replies = await Promise.all(pipelines.map((pipeline) => pipeline.exec()));
  return places.map(([shard, position]) => outcome(...replies[shard][position]));
}

const server = createServer((request, response) => {
  if (request.headers.authorization !== authorization) return response.writeHead(401).end();
  const chunks = [];
  request.on("data", (chunk) => chunks.push(chunk));
  request.on("end", async () => {
    const body = JSON.stringify(await (request.url === "/pipeline" ? many : one)(JSON.parse(Buffer.concat(chunks))));
    response.writeHead(200, { "content-type": "application/json", "content-length": Buffer.byteLength(body) }).end(body);
  });
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
