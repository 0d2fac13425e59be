// Today's topology.
import { plan, validate, type ShardEntry, type TopologyFile } from "shardwise/planning";
import { jsonText } from "./format.js";
import { pair } from "./shards.js";

/** A valid topology. */
export interface Topology {
  readonly text: string;
  readonly file: TopologyFile;
}

export const EXAMPLE = jsonText({
  placement: { kind: "modulo" },
  keys: ["user:<id>:*", "cart:<id>"],
  shards: [..."abcd"].map((name, index) => pair(name, 7001 + 2 * index)),
});

/** The topology in a text, if it is valid. */
export const topologyIn = (text: string): Topology | undefined =>
  validate(text).valid ? { text, file: JSON.parse(text.trim()) as TopologyFile } : undefined;

/** Whether text is meant as a topology, valid or not. Read as ids, its passwords would be quoted in warnings. */
export const looksLikeTopology = (text: string): boolean => /"shards?"\s*:/i.test(text.slice(0, 65_536));

/** The text of a topology with other shards. Under slots the core shares the table out again. */
export function withShards({ text, file }: Topology, shards: readonly ShardEntry[]): string {
  if (file.placement?.kind !== "slots") return jsonText({ ...file, shards });
  return jsonText({ ...plan(text, { shards }, { rebalance: true }).topology, previous: undefined });
}
