// The work that is done off the main thread.
import { IdFileError, plan, Tally } from "shardwise/planning";
import type { Distribution, FileNotes, GeneratedIds, Plan, SweepPoint } from "shardwise/planning";
import { withoutSlots } from "../shards.js";
import type { OwnIds } from "../work.js";

export type OnProgress = (fraction: number) => void;

export interface SpreadJob {
  readonly topology: string;
  readonly ids: GeneratedIds | OwnIds<Blob | string>;
  readonly sweep: number;
}

export interface SpreadResult {
  readonly distribution: Distribution;
  readonly sweep: readonly SweepPoint[];
  readonly notes: FileNotes | undefined;
}

export interface GrowthJob {
  readonly current: string;
  /** The rebalanced plan. Modulo's can have a million transfers, so it is made here. */
  readonly plan: Plan;
}

/** A plan with only its largest transfers, of which modulo has one for each pair of shards. */
export interface Outcome extends Plan {
  readonly allTransfers: number;
}

const CHUNK_BYTES = 1 << 20;
const MAX_TRANSFERS = 5000;

async function* chunksOf(contents: Blob | string, onProgress?: OnProgress): AsyncGenerator<ArrayBuffer | string> {
  const size = typeof contents === "string" ? contents.length : contents.size;
  for (let start = 0; start < size; start += CHUNK_BYTES) {
    onProgress?.(start / size);
    const chunk = contents.slice(start, start + CHUNK_BYTES);
    yield typeof chunk === "string" ? chunk : await chunk.arrayBuffer();
  }
}

async function spread({ topology, ids, sweep }: SpreadJob, onProgress: OnProgress): Promise<SpreadResult> {
  const tally = new Tally({ topology, sweep });
  try {
    const notes =
      "contents" in ids
        ? await tally.read(chunksOf(ids.contents, onProgress), ids.format)
        : void tally.add(ids.generate === "prefixed" ? ids : { ...ids, prefix: "" }, onProgress);
    return { ...tally.report(), notes };
  } finally {
    tally.free();
  }
}

/** The cells of the first row, if there is more than one. The core lists them when it is given no column. */
async function columns(contents: Blob | string): Promise<readonly string[]> {
  const tally = new Tally({});
  try {
    await tally.read(chunksOf(contents.slice(0, CHUNK_BYTES)), { format: "csv" });
    return [];
  } catch (error) {
    return error instanceof IdFileError ? error.columns : [];
  } finally {
    tally.free();
  }
}

function outcome(whole: Plan): Outcome {
  const { transfers } = whole;
  const largest = () => transfers.toSorted((a, b) => b.share - a.share).slice(0, MAX_TRANSFERS);
  return {
    ...whole,
    transfers: transfers.length > MAX_TRANSFERS ? largest() : transfers,
    allTransfers: transfers.length,
  };
}

function growth({ current, plan: slots }: GrowthJob): { modulo: Outcome; slots: Outcome } {
  const shards = withoutSlots(slots.topology.shards);
  const modulo = plan(current, { ...slots.topology, placement: { kind: "modulo" }, shards, previous: undefined });
  return { modulo: outcome(modulo), slots: outcome(slots) };
}

export const JOBS = { spread, columns, growth };

export type JobName = keyof typeof JOBS;
export type Job<Name extends JobName> = Parameters<(typeof JOBS)[Name]>[0];
export type Result<Name extends JobName> = Awaited<ReturnType<(typeof JOBS)[Name]>>;
