import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Job, JobName, Result } from "./jobs.js";
import type { Failure, Reply } from "./thread.js";

// A thread made from the page's own text needs no request, and inherits the page's Content Security Policy.
const core = document.getElementById("core")!.textContent;
const THREAD_URL = URL.createObjectURL(new Blob([core, "\n", THREAD_SOURCE], { type: "text/javascript" }));

/** While a job runs, the result is still that of the one before. */
export interface JobState<Value> {
  readonly status: "running" | "done" | "cancelled";
  /** The fraction done, once the job has run long enough to say. */
  readonly progress?: number;
  readonly result?: Value;
  readonly failure?: Failure;
}

/** Runs a job on a thread of its own whenever the object changes, and drops the one before. */
export function useJob<Name extends JobName>(
  name: Name,
  job: Job<Name> | undefined,
): JobState<Result<Name>> & { cancel: () => void; restart: () => void } {
  const [state, setState] = useState<JobState<Result<Name>>>({ status: "running" });
  const [restarts, setRestarts] = useState(0);
  const thread = useRef<{ worker?: Worker; isBusy?: boolean }>({});

  // Ending the thread stops a job at once, wherever it is.
  function end(): void {
    const { worker } = thread.current;
    if (worker) worker.onmessage = null;
    worker?.terminate();
    thread.current = {};
  }

  useLayoutEffect(() => end, []);
  useLayoutEffect(() => {
    if (thread.current.isBusy) end();
    if (!job) return setState({ status: "done" });
    const worker = thread.current.worker ?? new Worker(THREAD_URL);
    thread.current = { worker, isBusy: true };
    worker.onmessage = ({ data }: MessageEvent<Reply<Result<Name>>>) => {
      if ("progress" in data) return setState((before) => ({ ...before, ...data }));
      thread.current.isBusy = false;
      setState({ status: "done", ...data });
    };
    worker.onerror = ({ message }) => {
      end();
      setState({ status: "done", failure: { message: message || "the browser could not start a Web Worker" } });
    };
    worker.postMessage({ name, job });
    setState(({ result, failure }) => ({ status: "running", result, failure }));
  }, [job, restarts]);

  function cancel(): void {
    end();
    setState({ status: "cancelled" });
  }

  return { ...state, cancel, restart: () => setRestarts(restarts + 1) };
}
