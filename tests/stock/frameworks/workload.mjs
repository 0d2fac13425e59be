// What the Node programs share.
import { setTimeout as sleep } from "node:timers/promises";

export const connection = { host: "127.0.0.1", port: Number(process.env.PORT) };

export const report = (...words) => console.log(words.join(" "));
export const complain = (error) => report("error", error);

export async function count(step) {
  for (let number = 1; ; number++) {
    await step(number).catch(complain);
    await sleep(100);
  }
}
