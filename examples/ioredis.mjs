// Counts a user's visits with ioredis. The proxy finds the id in the key, by the rule "visits:<id>" in the topology, and
// follows failovers and migrations. So the service has no topology and no routing code.
//
//   shardwise proxy &
//   npm install ioredis
//   node ioredis.mjs user1
import { Redis } from "ioredis";

const [id] = process.argv.slice(2);
const redis = new Redis(process.env.REDIS_URL ?? "redis://127.0.0.1:6380");

try {
  console.log(await redis.incr(`visits:${id}`));
} finally {
  redis.disconnect();
}
