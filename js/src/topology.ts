import { CoreTopology } from "../generated/shardwise.js";
import "./core.js";
import type { TopologyFile } from "./topology-file.js";

/** A topology as JSON text, or as the object that it parses to. */
export type TopologySource = string | TopologyFile;

/** A place in the text. Both numbers start at 1. */
export interface Position {
  readonly line: number;
  readonly column: number;
}

/** A fault in a topology, or a warning about it. A fault in text has its `line` and `column`. */
export interface Problem extends Partial<Position> {
  /** The JSON path, such as `$.shards[1].primary`. */
  readonly path: string;
  /** What is wrong. */
  readonly cause: string;
  /** What to do about it. */
  readonly fix: string;
  /** Just past where it ends. */
  readonly end?: Position;
}

/** The verdict on a topology. */
export interface Validation {
  readonly valid: boolean;
  /** Empty exactly when it is valid. */
  readonly problems: readonly Problem[];
  /** What is valid, but probably not meant. */
  readonly warnings: readonly Problem[];
}

/** Thrown for a topology that is not valid. The message lists the problems too. */
export class InvalidTopologyError extends Error {
  override readonly name = "InvalidTopologyError";
  readonly problems: readonly Problem[];

  constructor(message: string, problems: readonly Problem[]) {
    super(message);
    this.problems = problems;
  }

  /** Each entry of the package has a copy of this class, and a caller may catch one's error with the other's. */
  static override [Symbol.hasInstance](value: unknown): value is InvalidTopologyError {
    return value instanceof Error && value.name === "InvalidTopologyError";
  }
}

/** Reports every problem in a topology at once, without throwing for any. */
export function validate(topology: TopologySource): Validation {
  try {
    const parsed = parse(topology);
    const warnings = JSON.parse(parsed.warnings()) as Problem[];
    parsed.free();
    return { valid: true, problems: [], warnings };
  } catch (error) {
    if (error instanceof InvalidTopologyError) return { valid: false, problems: error.problems, warnings: [] };
    throw error;
  }
}

/** @internal */
export function parse(topology: unknown): CoreTopology {
  return withText(topology, (text) => new CoreTopology(text));
}

/** Gives a topology's text to the core, and throws a list of problems as an {@link InvalidTopologyError}. @internal */
export function withText<Result>(topology: unknown, read: (text: string) => Result): Result {
  const isText = typeof topology === "string";
  if (!isText && (typeof topology !== "object" || ArrayBuffer.isView(topology))) {
    throw new TypeError('a topology must be JSON text or an object; read a file with the encoding "utf8"');
  }
  try {
    return read(isText ? topology : JSON.stringify(topology));
  } catch (rejection) {
    if (typeof rejection !== "string") throw rejection;
    const { message, problems } = JSON.parse(rejection) as Pick<InvalidTopologyError, "message" | "problems">;
    if (isText) throw new InvalidTopologyError(message, problems);
    // Lines and columns would refer to text that the caller never saw.
    const unplaced = problems.map(({ path, cause, fix }) => ({ path, cause, fix }));
    throw new InvalidTopologyError(message.replaceAll(/ \(line 1, column \d+\):/g, ":"), unplaced);
  }
}
