// The work that is done off the main thread.
import { plan, Tally } from "shardwise/planning";
import type { Distribution, FileFormat, FileNotes, GeneratedIds, Plan, SweepPoint } from "shardwise/planning";
import { withoutSlots } from "../shards.js";

export type OnProgress = (fraction: number) => void;

export interface SpreadJob {
  readonly topology: string;
  readonly ids: GeneratedIds | ({ readonly blob: Blob } & FileFormat);
  readonly sweep: number;
}

export interface SpreadResult {
  readonly distribution: Distribution;
  readonly sweep: readonly SweepPoint[];
  readonly notes: FileNotes | undefined;
}

export interface GrowthJob {
  readonly current: string;
  readonly next: string;
}

/** A plan with only its largest transfers, of which modulo has one for each pair of shards. */
export interface Outcome extends Plan {
  readonly allTransfers: number;
}

const CHUNK_BYTES = 1 << 20;
const MAX_TRANSFERS = 5000;

async function* chunksOf(blob: Blob, onProgress: OnProgress): AsyncGenerator<ArrayBuffer> {
  for (let start = 0; start < blob.size; start += CHUNK_BYTES) {
    onProgress(start / blob.size);
    yield await blob.slice(start, start + CHUNK_BYTES).arrayBuffer();
  }
}

async function spread({ topology, ids, sweep }: SpreadJob, onProgress: OnProgress): Promise<SpreadResult> {
  const tally = new Tally({ topology, sweep });
  try {
    const notes =
      "blob" in ids ? await tally.read(chunksOf(ids.blob, onProgress), ids) : void tally.add(ids, onProgress);
    return { ...tally.report(), notes };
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

function growth({ current, next }: GrowthJob): { modulo: Outcome; slots: Outcome } {
  const slots = plan(current, next, { rebalance: true });
  const shards = withoutSlots(slots.topology.shards);
  const modulo = plan(current, { ...slots.topology, placement: { kind: "modulo" }, shards, previous: undefined });
  return { modulo: outcome(modulo), slots: outcome(slots) };
}

export const JOBS = { spread, growth };

export type JobName = keyof typeof JOBS;
export type Job<Name extends JobName> = Parameters<(typeof JOBS)[Name]>[0];
export type Result<Name extends JobName> = Awaited<ReturnType<(typeof JOBS)[Name]>>;
