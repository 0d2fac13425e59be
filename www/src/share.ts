// A share link keeps everything in its fragment, which a browser sends to no server.
import { ID_KINDS, withoutCredentials, type GeneratedIds } from "shardwise/planning";
import { jsonText } from "./format.js";
import { EXAMPLE } from "./topology.js";

/** The numbers of ids that can be generated. */
export const COUNTS = [1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

export type Generated = Required<Pick<GeneratedIds, "generate" | "count" | "prefix" | "seed">>;

/** What a link carries. Pasted, dropped and looked-up ids are no part of it. */
export interface Scenario {
  readonly topology: string;
  /** The shards to grow to, once the user has edited them. */
  readonly next: string | undefined;
  readonly generated: Generated;
}

/** @throws InvalidTopologyError, since credentials can be taken only out of valid text. */
export function shareLink({ topology, next, generated: { generate, count, prefix, seed } }: Scenario): string {
  const fields = new URLSearchParams({ topology: JSON.stringify(withoutCredentials(topology)) });
  if (next !== undefined) fields.set("next", JSON.stringify(withoutCredentials(next)));
  for (const [name, value] of Object.entries({ generate, count, prefix, seed })) fields.set(name, String(value));
  return `${location.protocol}//${location.host}${location.pathname}#${fields.toString()}`;
}

/** What a fragment describes, with the example in place of anything that it lacks. */
export function readLink(fragment: string): Scenario {
  const fields = new URLSearchParams(fragment.slice(1));
  const generated = {
    generate: ID_KINDS.find((kind) => kind === fields.get("generate")) ?? "prefixed",
    count: COUNTS.find((count) => String(count) === fields.get("count")) ?? 1_000_000,
    prefix: fields.get("prefix") ?? "user",
    seed: Number(fields.get("seed") ?? 1) >>> 0,
  };
  return { topology: indented(fields.get("topology")) ?? EXAMPLE, next: indented(fields.get("next")), generated };
}

/** Text from a link that was cut short goes to the editor as it is, to be marked there. */
function indented(json: string | null): string | undefined {
  if (json === null) return undefined;
  try {
    return jsonText(JSON.parse(json));
  } catch {
    return json;
  }
}
