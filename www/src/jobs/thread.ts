// The entry point of a Web Worker, which takes one job at a time.
import type { IdFileError } from "shardwise/planning";
import { JOBS, type JobName, type OnProgress } from "./jobs.js";

/** An error's own fields, which posting the error itself would lose. */
export type Failure = Pick<Error, "message"> & Partial<Pick<IdFileError, "code">>;

export type Reply<Result> = { progress: number } | { result: Result } | { failure: Failure };

/** A job that ends within this time shows no progress bar, which would only flash. */
const PROGRESS_EVERY_MS = 150;
const reply = (message: Reply<unknown>): void => postMessage(message);

onmessage = async ({ data: { name, job } }: MessageEvent<{ name: JobName; job: never }>) => {
  let reported = performance.now();
  const onProgress: OnProgress = (progress) => {
    if (performance.now() - reported < PROGRESS_EVERY_MS) return;
    reported = performance.now();
    reply({ progress });
  };
  try {
    reply({ result: await JOBS[name](job, onProgress) });
  } catch (error) {
    reply({ failure: { ...(error as Error), message: (error as Error).message } });
  }
};
