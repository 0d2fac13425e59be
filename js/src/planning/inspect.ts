import { hash, type Id } from "../id.js";
import type { TopologyFile } from "../topology-file.js";
import { parse, type TopologySource } from "../topology.js";
import { borrow } from "./support.js";

/** The steps from an id to its slot. Under `modulo` each shard is one row of one slot. */
export interface Arithmetic {
  readonly hash: number;
  /** What the hash is divided by. */
  readonly base: number;
  /** The remainder. */
  readonly row: number;
  /** The number of slots in a row. */
  readonly row_length: number;
  /** `fmix32(hash)`, which picks the slot within the row. */
  readonly mix: number;
  readonly slot: number;
}

/** How a topology places an id. */
export function explain(topology: TopologySource, id: Id): Arithmetic {
  return borrow(parse(topology), (parsed) => JSON.parse(parsed.arithmetic(hash(id))) as Arithmetic);
}

/**
 * The same topology with no user or password, whether in a field or in a URL.
 * @throws InvalidTopologyError, since in invalid text a password could be anywhere.
 */
export function withoutCredentials(topology: TopologySource): TopologyFile {
  return borrow(parse(topology), (parsed) => JSON.parse(parsed.without_credentials()) as TopologyFile);
}
