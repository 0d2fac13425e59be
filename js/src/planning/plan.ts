import { CorePlan } from "../../generated/shardwise.js";
import { parse, withText, type TopologySource } from "../topology.js";
import type { Plan, SampleMovement } from "./results.js";
import { borrow, throwing } from "./support.js";
import { Tally, type Ids } from "./tally.js";

/** How to plan a change. */
export interface Change {
  /** Take only shards and weights from the new topology, and work out the slots that move the fewest ids. */
  readonly rebalance?: boolean;
  /** Also measure the change on these ids. */
  readonly ids?: Ids;
}

/** Thrown for a change that would part a shard from its data, or that starts from a moving topology. */
export class PlanError extends Error {
  override readonly name = "PlanError";
}

/**
 * What a change of topology moves. Top-level settings that `next` leaves out are kept from `current`.
 * @throws InvalidTopologyError or PlanError.
 */
export function plan(current: TopologySource, next: TopologySource, { rebalance = false, ids }: Change = {}): Plan {
  const planned = borrow(parse(current), (old) => withText(next, (text) => new CorePlan(old, text, rebalance)));
  return borrow(planned, () => {
    const exact = JSON.parse(
      throwing(
        (message) => new PlanError(message),
        () => planned.report(),
      ),
    ) as Plan;
    if (ids === undefined) return exact;
    return borrow(new Tally({}), (tally) => {
      tally.core.sample(planned);
      tally.add(ids);
      return { ...exact, ...(JSON.parse(tally.core.report()) as { sample: SampleMovement }) };
    });
  });
}
