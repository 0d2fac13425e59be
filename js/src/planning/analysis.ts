import type { TopologySource } from "../topology.js";
import type { FileIds } from "./file.js";
import type { GeneratedIds } from "./generator.js";
import type { Distribution, SweepPoint } from "./results.js";
import { borrow } from "./support.js";
import { Tally, type Ids } from "./tally.js";

/** How ids spread over a topology's shards. It throws as {@link Tally} does. */
export function analyze(topology: TopologySource, ids: Ids): Distribution {
  if (topology === undefined) throw new TypeError("analyze takes a topology and ids");
  return borrow(new Tally({ topology }), (tally) => (tally.add(ids), tally.report().distribution));
}

/** How the same ids spread under `modulo` at every shard count from 2 to `maxShards`, which is at most 1,024. */
export function sweep(ids: Ids, maxShards = 64): readonly SweepPoint[] {
  return borrow(new Tally({ sweep: maxShards }), (tally) => (tally.add(ids), tally.report().sweep));
}

/** The ids that a generator makes or a file holds. */
export function listIds(ids: GeneratedIds | FileIds): string[] {
  return borrow(new Tally({}), (tally) => {
    const parts: string[][] = [];
    const take = (): void => void parts.push(JSON.parse(tally.core.take_ids()) as string[]);
    take();
    tally.add(ids, take);
    take();
    return parts.flat();
  });
}
