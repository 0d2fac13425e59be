// What the core makes of a draft: its plan, and the edited file for `shardwise migrate`.
import { InvalidTopologyError, plan, validate } from "shardwise/planning";
import type { Plan, Problem, ShardEntry, TopologyFile } from "shardwise/planning";
import { listedIn } from "./draft.js";
import { isBlank, serverField, withoutSlots } from "./shards.js";
import type { Topology } from "./topology.js";

export interface Change {
  /** What the draft lists, unless its text cannot be read. */
  readonly listed: TopologyFile | undefined;
  /** The rebalanced plan, in which each blank shard has a stand-in for its server. */
  readonly plan?: Plan;
  readonly problems: readonly Problem[];
  /** Why valid shards cannot be reached from today's. */
  readonly refusal?: string;
}

/** What moves does not depend on addresses, but the core plans only for valid ones. */
const withStandIn = (shard: ShardEntry, index: number): ShardEntry =>
  isBlank(shard) ? { ...shard, [serverField(shard)]: `127.255.255.254:${index + 1}` } : shard;

export function planChange(today: Topology, text: string): Change {
  const listed = listedIn(text);
  if (!listed) return { listed, problems: validate(text).problems };
  try {
    const next = { ...listed, shards: listed.shards.map(withStandIn) };
    return { listed, problems: [], plan: plan(today.text, next, { rebalance: true }) };
  } catch (error) {
    if (error instanceof InvalidTopologyError) return { listed, problems: error.problems };
    return { listed, problems: [], refusal: (error as Error).message };
  }
}

/** A planned topology as the draft that gives it: only the fields that were listed, and blanks for the stand-ins. */
export function asListed(planned: TopologyFile, listed: TopologyFile): TopologyFile {
  const fields = Object.entries(planned).filter(([field]) => field in listed && field !== "previous");
  const shards = withoutSlots(planned.shards).map((shard, index) =>
    isBlank(listed.shards[index]!) ? { ...shard, [serverField(shard)]: "" } : shard,
  );
  return { ...Object.fromEntries(fields), placement: undefined, shards };
}

/** Today's file with the planned shards. What says where ids are today is left as it is, for `migrate` to check. */
export function editedFile({ placement, deployment, epoch, shards }: TopologyFile, { topology }: Plan): TopologyFile {
  const slots = new Map(shards.map((shard) => [shard.name, shard.slots]));
  const edited = topology.shards.map((shard) => ({ ...shard, slots: slots.get(shard.name) }));
  return { ...topology, placement, deployment, epoch, shards: edited, previous: undefined };
}
