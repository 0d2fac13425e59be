import { CoreTally, max_sweep } from "../../generated/shardwise.js";
import { checked, idText, send, type Id } from "../id.js";
import { parse, type TopologySource } from "../topology.js";
import { FileReading, readWhole, type FileFormat, type FileIds, type FileNotes } from "./file.js";
import { generate, type GeneratedIds } from "./generator.js";
import type { Distribution, SweepPoint } from "./results.js";
import { borrow, wholeNumber } from "./support.js";

/** Ids to measure: a list of them, made-up ones, or those in a file. */
export type Ids = (Iterable<Id> & object) | GeneratedIds | FileIds;

/** What a {@link Tally} measures. */
export interface Measures {
  /** Count ids by the shards of this topology. For a moving one, that is the spread after the move. */
  readonly topology?: TopologySource;
  /** Judge `modulo` at every shard count from 2 to this one, which is at most 1,024. */
  readonly sweep?: number;
}

/** The results of the measures that were asked for. */
export interface Report<Asked extends Measures = Measures> {
  readonly distribution: Asked extends { topology: TopologySource } ? Distribution : Distribution | undefined;
  readonly sweep: Asked extends { sweep: number } ? readonly SweepPoint[] : readonly SweepPoint[] | undefined;
}

/** Measures ids as they come, in memory that does not grow with their number. */
export class Tally<Asked extends Measures = Measures> {
  /** @internal */
  readonly core = new CoreTally();

  /** @throws InvalidTopologyError with every problem. */
  constructor({ topology, sweep }: Asked) {
    if (topology !== undefined) borrow(parse(topology), (parsed) => this.core.analyze(parsed));
    if (sweep !== undefined) this.core.sweep(wholeNumber("the largest shard count", sweep, 2, max_sweep()));
  }

  /**
   * Counts ids. While making them up, it calls `onProgress` with the fraction done.
   * @throws IdFileError for a file, and what `hash` does for a list. The ids before the fault stay counted.
   */
  add(ids: Ids, onProgress?: (fraction: number) => void): void {
    const isObject = typeof ids === "object" && ids !== null && !ArrayBuffer.isView(ids);
    if (isObject && Symbol.iterator in ids) return this.#addEach(ids);
    if (isObject && "generate" in ids) return generate(this.core, ids, onProgress);
    if (!isObject || !("contents" in ids)) {
      throw new TypeError("ids must be a list, { generate: kind }, or { contents } for a file's text or bytes");
    }
    readWhole(this.core, ids);
  }

  /**
   * Counts the ids in a file of any size, such as `createReadStream(path)` or `blob.stream()`. Show the notes' warnings.
   * @throws IdFileError, naming the line.
   */
  async read(chunks: AsyncIterable<FileIds["contents"]>, format: FileFormat = {}): Promise<FileNotes> {
    const file = new FileReading(this.core, format);
    try {
      for await (const chunk of chunks) file.push(chunk);
      return file.finish();
    } finally {
      file.free();
    }
  }

  /** The results so far. */
  report(): Report<Asked> {
    return JSON.parse(this.core.report()) as Report<Asked>;
  }

  /** Releases its memory now, which garbage collection otherwise does later. It cannot be used afterwards. */
  free(): void {
    this.core.free();
  }

  #addEach(ids: Iterable<Id>): void {
    let position = 0;
    for (const id of ids) {
      try {
        checked(this.core.add_input(send(idText(id))));
      } catch (error) {
        if (error instanceof Error) error.message = `ids[${position}]: ${error.message}`;
        throw error;
      }
      position++;
    }
  }
}
