// The workload that clients.test.mjs describes, with node-redis.
import { createClient, defineScript, WatchError } from "redis";
import { complain, counters, id, key, port, repeat, report } from "./workload.mjs";

const count = defineScript({
  SCRIPT: "return redis.call('INCR', KEYS[1]) -- node-redis",
  NUMBER_OF_KEYS: 1,
  parseCommand: (parser, counter) => parser.pushKey(counter),
});
const connect = () => createClient({ url: `redis://127.0.0.1:${port}`, scripts: { count } }).on("error", complain).connect();
const [main, popping, hearing] = await Promise.all([connect(), connect(), connect()]);

await hearing.subscribe(id, (message) => report("message", message));
repeat(async () => {
  for (;;) report("pop", (await popping.blPop(key("jobs"), 0)).element);
});
repeat(async () => {
  report("pipeline", ...(await Promise.all(counters.map((counter) => main.incr(counter)))));
  await main.watch(key("left"));
  try {
    report("transaction", ...(await main.multi().incr(key("left")).incr(key("right")).exec()));
  } catch (error) {
    if (!(error instanceof WatchError)) throw error;
  }
  const counted = String(await main.count(key("script")));
  report("script", counted);
  await Promise.all([main.rPush(key("jobs"), counted), main.publish(id, counted)]);
});
