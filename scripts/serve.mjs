// Serves the Worker on loopback with a topology file and a new token, until it is told to stop.
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { createTestHarness } from "wrangler";

const file = process.argv[2];
const token = randomBytes(16).toString("hex");
const secrets = { TOPOLOGY: readFileSync(file, "utf8"), API_TOKEN: token };
const server = createTestHarness({ workers: [{ configPath: "wrangler.toml", secrets }] });
const { url } = await server.listen();

console.log(`
The playground is at ${url}

The Worker answers there too. Ask it where an id lives:

  curl -H 'Authorization: Bearer ${token}' '${url}v1/route?id=user1&role=read'

The topology is in ${file}. Ctrl-C stops everything.`);
