import { LineRouter, type CoreTopology } from "../generated/shardwise.js";
import { asBytes } from "./bytes.js";
import { core, exchange, MAX_ID_BYTES } from "./core.js";
import { checked, idText, send, type Id } from "./id.js";
import type { Endpoints, Summary } from "./summary.js";
import { parse, type TopologySource } from "./topology.js";

/** Stands in a batch for an id that is changing shard. No shard has this index, so ask `route` for both ends. */
export const MOVING = 0xffff;

/** The route of an id that has one shard. */
export interface SettledRoute extends Endpoints {
  readonly id: string;
  readonly hash: number;
  readonly moving?: never;
}

/** The route of an id that a moving topology takes to another shard. Its keys may be at either end. */
export interface MovingRoute {
  readonly id: string;
  readonly hash: number;
  readonly moving: true;
  readonly from: Endpoints;
  readonly to: Endpoints;
}

/** Where an id goes. Check `moving` before using its servers. */
export type Route = SettledRoute | MovingRoute;

const routeInput = core.route_input;
const freed = (): Error => new Error("the router has been freed");
const CHUNK_BYTES = MAX_ID_BYTES;
const LINE_END = Uint8Array.of(10);

/** Routes ids over one topology, which never changes. */
export class Router {
  /** Counts, placement and fingerprint. */
  readonly summary: Summary;
  /** Every shard, at the index that routes give. */
  readonly shards: readonly Endpoints[];
  readonly #topology: CoreTopology;
  /** Where the topology lies in the core's memory, or 0 once it is freed. */
  #address: number;
  /** The same as `shards`. V8 is slower to index a frozen array. */
  readonly #shards: Endpoints[];

  /** @throws InvalidTopologyError with every problem. */
  constructor(topology: TopologySource) {
    this.#topology = parse(topology);
    this.#address = this.#topology.address();
    // Routes share these objects, so one caller's edit would reach every other.
    this.summary = JSON.parse(this.#topology.summary(), (_, value: unknown) => Object.freeze(value)) as Summary;
    this.shards = this.summary.endpoints;
    this.#shards = [...this.shards];
  }

  /**
   * The route of an id.
   * @throws TypeError if the value is no {@link Id}, and RangeError if it is longer than 64 KiB of UTF-8.
   */
  route(id: Id): Route {
    const text = idText(id);
    const hash = this.#locate(text);
    const { output } = exchange();
    const to = this.#shards[output[0]!]!;
    if (output[1] !== to.index) return { id: text, hash, moving: true, from: this.#shards[output[1]!]!, to };
    const { index, shard, primary, replicas, database } = to;
    if (primary === null) return { id: text, hash, ...to };
    return { id: text, hash, index, shard, primary, replicas, database };
  }

  /**
   * The index in {@link shards} of each id's shard, or {@link MOVING}.
   * @throws what {@link route} does, naming the id's position.
   */
  routeMany(ids: readonly Id[]): Uint16Array {
    if (!Array.isArray(ids)) throw new TypeError("routeMany takes an array of ids; for bytes, use routeLines");
    const indices = new Uint16Array(ids.length);
    let position = 0;
    try {
      for (; position < indices.length; position++) {
        this.#locate(idText(ids[position]));
        const { output } = exchange();
        indices[position] = output[0] === output[1] ? output[0]! : MOVING;
      }
    } catch (error) {
      if (error instanceof Error) error.message = `ids[${position}]: ${error.message}`;
      throw error;
    }
    return indices;
  }

  /**
   * The same for UTF-8 text with an id on each line, which is the fastest way to route many. Lines end in LF, CRLF or
   * CR. A byte order mark and blank lines give no index, and spaces around other text are part of the id.
   * @throws RangeError naming a line that is too long or is not UTF-8.
   */
  routeLines(lines: Uint8Array | ArrayBuffer): Uint16Array {
    if (this.#address === 0) throw freed();
    const bytes = asBytes(lines);
    if (!bytes) throw new TypeError("routeLines takes a Uint8Array or an ArrayBuffer; for strings, use routeMany");
    const stream = new LineRouter();
    const parts: Uint16Array[] = [];
    const push = (chunk: Uint8Array): void => {
      exchange().bytes.set(chunk);
      const count = stream.push(this.#topology, chunk.length);
      parts.push(exchange().output.slice(0, count));
    };
    try {
      for (let start = 0; start < bytes.length; start += CHUNK_BYTES) push(bytes.subarray(start, start + CHUNK_BYTES));
      push(LINE_END);
    } catch (error) {
      throw typeof error === "string" ? new RangeError(error) : error;
    } finally {
      stream.free();
    }
    return concatenate(parts);
  }

  /** Releases the router's memory now, which garbage collection otherwise does later. It cannot route afterwards. */
  free(): void {
    if (this.#address !== 0) this.#topology.free();
    this.#address = 0;
  }

  /** Gives the id's hash, and leaves its shards in the core's output. */
  #locate(id: string): number {
    if (this.#address === 0) throw freed();
    return checked(routeInput(this.#address, send(id)));
  }
}

function concatenate(parts: readonly Uint16Array[]): Uint16Array {
  const whole = new Uint16Array(parts.reduce((length, part) => length + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}
