// The topology in the editor.
import { useEffect, useMemo, useRef } from "preact/hooks";
import { plan, Router, validate, type ShardEntry, type TopologyFile, type Validation } from "shardwise/planning";
import { jsonText } from "./format.js";
import { pair } from "./shards.js";

/** A valid topology. */
export interface Topology {
  readonly text: string;
  readonly file: TopologyFile;
  readonly router: Router;
}

export const EXAMPLE = jsonText({
  placement: { kind: "modulo" },
  keys: ["user:<id>:*", "cart:<id>"],
  shards: [..."abcd"].map((name, index) => pair(name, 7001 + 2 * index)),
});

/** The object in text that the core has accepted. */
export const fileOf = (text: string): TopologyFile => JSON.parse(text.trim()) as TopologyFile;

/** The verdict on the text, and the last topology that was valid, so that the charts stay while the user types. */
export function useTopology(text: string): { validation: Validation; topology: Topology | undefined } {
  const validation = useMemo(() => validate(text), [text]);
  const last = useRef<Topology | undefined>(undefined);
  if (validation.valid && last.current?.text !== text)
    last.current = { text, file: fileOf(text), router: new Router(text) };
  const topology = last.current;
  useEffect(() => () => topology?.router.free(), [topology]);
  return { validation, topology };
}

/** The text of a topology with other shards. Under slots the core shares the table out again. */
export function withShards({ text, file }: Topology, shards: readonly ShardEntry[]): string {
  if (file.placement?.kind !== "slots") return jsonText({ ...file, shards });
  return jsonText({ ...plan(text, { shards }, { rebalance: true }).topology, previous: undefined });
}
