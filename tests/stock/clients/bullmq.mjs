// A BullMQ queue named after the id. Each job is delayed, run by a worker, and heard of through the queue's events.
import { Queue, QueueEvents, Worker } from "bullmq";
import { complain, id, port, repeat, report } from "./workload.mjs";

const options = { connection: { host: "127.0.0.1", port: Number(port) } };
const queue = new Queue(id, options).on("error", complain);
const events = new QueueEvents(id, { ...options, lastEventId: "0" }).on("error", complain);
events.on("completed", ({ returnvalue }) => report("completed", returnvalue));
new Worker(id, async (job) => (report("worked", job.id, job.data.count), job.data.count), options).on("error", complain);

let count = 0;
repeat(async () => {
  const job = await queue.add("count", { count: ++count }, { delay: 5, removeOnComplete: 100 });
  report("added", job.id);
  await queue.getJobCounts();
});
