import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Job, JobName, Result } from "./jobs.js";
import type { Failure, Reply } from "./thread.js";

// A thread made from the page's own text needs no request, and inherits the page's Content Security Policy.
const core = document.getElementById("core")!.textContent;
const THREAD_URL = URL.createObjectURL(new Blob([core, "\n", THREAD_SOURCE], { type: "text/javascript" }));

export interface JobState<Value> {
  /** While it is true, the result or failure is still that of the job before. */
  readonly isRunning: boolean;
  /** The fraction done, once the job has run long enough to say. */
  readonly progress?: number;
  readonly isCancelled?: boolean;
  readonly result?: Value;
  readonly failure?: Failure;
}

/** Runs a job on a thread of its own whenever the object changes, and drops the one before. */
export function useJob<Name extends JobName>(
  name: Name,
  job: Job<Name> | undefined,
): JobState<Result<Name>> & { cancel: () => void; restart: () => void } {
  // Each outcome names its job, so that not even one frame shows it as another's.
  const [state, setState] = useState<Omit<JobState<Result<Name>>, "isRunning"> & { ended?: Job<Name> }>({});
  const thread = useRef<{ worker?: Worker; isBusy?: boolean }>({});

  // Ending the thread stops a job at once, wherever it is.
  function stop(): void {
    const { worker } = thread.current;
    if (worker) worker.onmessage = null;
    worker?.terminate();
    thread.current = {};
  }

  function start(): void {
    if (thread.current.isBusy) stop();
    if (!job) return setState({});
    const worker = thread.current.worker ?? new Worker(THREAD_URL);
    thread.current = { worker, isBusy: true };
    worker.onmessage = ({ data }: MessageEvent<Reply<Result<Name>>>) => {
      if ("progress" in data) return setState((before) => ({ ...before, ...data }));
      thread.current.isBusy = false;
      setState({ ended: job, ...data });
    };
    worker.onerror = ({ message }) => {
      stop();
      setState({ ended: job, failure: { message: message || "the browser could not start a Web Worker" } });
    };
    worker.postMessage({ name, job });
    // A progress bar that is showing stays, with its button.
    setState(({ result, failure, progress, isCancelled }) => {
      return { result, failure, progress: isCancelled || progress !== undefined ? 0 : undefined };
    });
  }

  function cancel(): void {
    stop();
    setState({ ended: job, isCancelled: true });
  }

  useLayoutEffect(() => stop, []);
  useLayoutEffect(start, [job]);
  return { ...(job && state), isRunning: !!job && state.ended !== job, cancel, restart: start };
}
