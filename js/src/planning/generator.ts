import { CoreGenerator, type CoreTally } from "../../generated/shardwise.js";
import { borrow, throwing, wholeNumber } from "./support.js";

/** The shapes of id that can be made up. */
export const ID_KINDS = ["sequential", "prefixed", "uuid", "phone", "email", "chinese"] as const;

/** One of {@link ID_KINDS}. */
export type IdKind = (typeof ID_KINDS)[number];

/** Made-up ids, of which none repeats. The same settings give the same ids as the CLI's `--generate`. */
export interface GeneratedIds {
  readonly generate: IdKind;
  /** How many. The default is a million. */
  readonly count?: number;
  /** Another seed gives other random ids. The default is 1. */
  readonly seed?: number;
  /** Text before every id. The default is `user` for `prefixed`, and otherwise none. */
  readonly prefix?: string;
  /** The first number of `sequential` and `prefixed` ids. The default is 1. */
  readonly start?: number | bigint;
}

const STEP = 50_000;

/** @internal */
export function generate(tally: CoreTally, ids: GeneratedIds, onProgress?: (fraction: number) => void): void {
  const { generate: kind, count = 1_000_000, seed = 1, prefix, start = 1 } = ids;
  wholeNumber("count", count, 0);
  wholeNumber("seed", seed, 0);
  const first = typeof start === "bigint" ? start : BigInt(wholeNumber("start", start, 0, Number.MAX_SAFE_INTEGER));
  if (BigInt.asUintN(64, first) !== first) throw new RangeError("start must be from 0 to 2^64 - 1");
  const create = (): CoreGenerator => new CoreGenerator(String(kind), seed, prefix?.toString(), first);
  borrow(
    throwing((message) => new RangeError(message), create),
    (generator) => {
      for (let done = 0; done < count;) {
        const step = Math.min(STEP, count - done);
        generator.feed(tally, step);
        done += step;
        onProgress?.(done / count);
      }
    },
  );
}
