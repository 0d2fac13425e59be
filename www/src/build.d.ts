// What scripts/build-playground.mjs supplies.

/** The bundle of jobs/thread.ts. */
declare const THREAD_SOURCE: string;
