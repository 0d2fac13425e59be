// What analysis and planning give. The fields are those of the CLI's --json.
import type { TopologyFile } from "../topology-file.js";

/** What the counts say. Real skew is slight while every shard is within 5% of its expected count. */
export type Verdict = "too_few" | "even" | "slightly_skewed" | "skewed";

/** How even some counts are. */
export interface Balance {
  /** The largest count over the mean count. */
  readonly fullest_over_mean: number;
  /** The largest ratio of a count to its expected count. */
  readonly fullest_over_expected: number;
  /** The smallest such ratio. */
  readonly emptiest_over_expected: number;
  /** Pearson's statistic. */
  readonly chi_square: number;
  /** The value of it that chance exceeds about once in a thousand samples. */
  readonly chi_square_limit: number;
  /** The number of ids from which the verdict is never `too_few`. */
  readonly ids_needed: number;
  readonly verdict: Verdict;
}

/** The ids of one shard. */
export interface ShardCount {
  readonly name: string;
  readonly count: number;
  /** Its fraction of the ids. */
  readonly share: number;
  /** Its fraction of all hashes. */
  readonly expected_share: number;
}

/** How ids spread over a topology's shards. */
export interface Distribution extends Balance {
  /** The number of ids. One that is repeated counts each time. */
  readonly total: number;
  readonly shards: readonly ShardCount[];
  /** The verdict in plain words. */
  readonly summary: string;
  /** How many ids begin or end with white space, which is hashed too, and the first few. */
  readonly padded: { readonly count: number; readonly examples: readonly string[] };
}

/** The spread under `modulo` at one shard count. */
export interface SweepPoint extends Balance {
  readonly shards: number;
}

/** A shard's share of the ids, today and after a change. */
export interface Load {
  readonly name: string;
  readonly before: number;
  readonly after: number;
}

/** The share of all ids that goes from one shard to another, or stays if the two are the same. */
export interface Transfer {
  readonly from: string;
  readonly to: string;
  readonly share: number;
}

/** What a change moves. */
export interface Movement {
  /** The fraction of ids that change shard. */
  readonly moved_fraction: number;
  /** The least that could move to go from these loads before to these loads after. */
  readonly minimum_fraction: number;
  /** The new topology's shards, followed by those that retire. */
  readonly shards: readonly Load[];
  /** The cells of the from/to matrix that are above 0. */
  readonly transfers: readonly Transfer[];
}

/** What a change moves of given ids. */
export interface SampleMovement extends Movement {
  readonly total: number;
  /** How many of them change shard. */
  readonly moved: number;
}

/** Exactly what a change moves, as shares of all hashes, and how to carry it out. */
export interface Plan extends Movement {
  /** The fraction that `rebalance` moves to reach the same shards. */
  readonly rebalanced_fraction: number;
  /** Whether `topology` is a moving one. If not, it is final. */
  readonly moving: boolean;
  /** What to know before deploying it. */
  readonly warnings: readonly string[];
  /** The topology to deploy, with any credentials that the two given ones hold. */
  readonly topology: TopologyFile;
  /** The same for the `ids`, if there were any. */
  readonly sample?: SampleMovement;
}
