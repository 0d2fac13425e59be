// What the Node programs share.
import { setTimeout as sleep } from "node:timers/promises";

export const [port, id] = process.argv.slice(2);
export const key = (name) => `user:${id}:${name}`;
export const counters = Array.from({ length: 16 }, (_, other) => `user:${id}-${other}:count`);

export const report = (...words) => console.log(words.join(" "));
export const complain = (error) => report("error", error);

export async function repeat(step) {
  for (;;) {
    await step().catch(complain);
    await sleep(20);
  }
}
