// A BullMQ queue named after the id, its worker, and a listener to its events.
import { Queue, QueueEvents, Worker } from "bullmq";
import { complain, connection, count, report } from "./workload.mjs";

const name = process.env.ID;
const queue = new Queue(name, { connection }).on("error", complain);
const events = new QueueEvents(name, { connection }).on("error", complain);
events.on("completed", ({ returnvalue }) => report("got", "result", returnvalue));
new Worker(name, async ({ data }) => (report("got", "job", data.number), data.number), { connection }).on("error", complain);

count(async (number) => {
  await queue.add("echo", { number });
  report("sent", "job", number);
  report("sent", "result", number);
});
