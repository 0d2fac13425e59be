// The workload that clients.test.mjs describes, with ioredis.
import { Redis } from "ioredis";
import { complain, counters, id, key, port, repeat, report } from "./workload.mjs";

const connect = () => new Redis(`redis://127.0.0.1:${port}`).on("error", complain);
const [main, popping, hearing] = [connect(), connect(), connect()];
main.defineCommand("count", { numberOfKeys: 1, lua: "return redis.call('INCR', KEYS[1]) -- ioredis" });

function values(replies) {
  const [error] = replies.find(([error]) => error) ?? [];
  if (error) throw error;
  return replies.map(([, value]) => value);
}

await hearing.on("message", (_, message) => report("message", message)).subscribe(id);
repeat(async () => {
  for (;;) report("pop", (await popping.blpop(key("jobs"), 0))[1]);
});
repeat(async () => {
  report("pipeline", ...values(await main.pipeline(counters.map((counter) => ["incr", counter])).exec()));
  await main.watch(key("left"));
  const replies = await main.multi().incr(key("left")).incr(key("right")).exec();
  if (replies) report("transaction", ...values(replies));
  const count = await main.count(key("script"));
  report("script", count);
  await Promise.all([main.rpush(key("jobs"), count), main.publish(id, count)]);
});
