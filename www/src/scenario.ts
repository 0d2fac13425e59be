// The part of the work that may leave the page's memory, for a share link or for the tab's storage.
import { ID_KINDS, withoutCredentials, type GeneratedIds } from "shardwise/planning";
import { asListed, type Change } from "./change.js";
import { jsonText } from "./format.js";
import { EXAMPLE, type Topology } from "./topology.js";

/** The numbers of ids that can be generated. */
export const COUNTS = [1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
/** The shard counts up to which a sweep can go. */
export const SWEEPS = [32, 72, 144, 256, 1024];

export type Generated = Required<Pick<GeneratedIds, "generate" | "count" | "prefix" | "seed">>;

export interface Scenario {
  readonly topology: string;
  /** The text of the draft, once the user has edited it. */
  readonly next: string | undefined;
  /** Whether credentials were taken out of the two. */
  readonly isRedacted: boolean;
  readonly generated: Generated;
  readonly sweep: number;
}

export type Texts = Pick<Scenario, "topology" | "next" | "isRedacted">;

function stringsIn(value: unknown): unknown[] {
  if (typeof value === "string") return [value];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(stringsIn) : [];
}

const differ = (left: unknown, right: unknown): boolean =>
  stringsIn(left).sort().join() !== stringsIn(right).sort().join();

export const hasCredentials = ({ text, file }: Topology): boolean => differ(file, withoutCredentials(text));

/** Only what the core has accepted can be redacted, since in other text a password could be anywhere. */
export function redacted(topology: Topology, change: Change | undefined): Texts {
  const isRedacted = hasCredentials(topology);
  const text = isRedacted ? jsonText(withoutCredentials(topology.text)) : topology.text;
  if (!change?.plan || !change.listed) return { topology: text, next: undefined, isRedacted };
  const planned = withoutCredentials(change.plan.topology);
  const next = jsonText(asListed(planned, change.listed));
  return { topology: text, next, isRedacted: isRedacted || differ(planned, change.plan.topology) };
}

/** A link keeps everything in its fragment, which a browser sends to no server. */
export function fragmentOf({ topology, next, isRedacted, generated, sweep }: Scenario): string {
  const compact = (text: string | undefined): string | undefined => text && JSON.stringify(JSON.parse(text.trim()));
  const fields = { topology: compact(topology), next: compact(next), redacted: isRedacted || undefined };
  const given = Object.entries({ ...fields, ...generated, sweep }).filter(([, value]) => value !== undefined);
  return `#${new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString()}`;
}

/** What a fragment describes, with the example in place of anything that it lacks. */
export function readFragment(fragment: string): Scenario {
  const fields = new URLSearchParams(fragment.slice(1));
  const oneOf = <Value extends string | number>(name: string, values: readonly Value[]): Value | undefined =>
    values.find((value) => String(value) === fields.get(name));
  return {
    topology: indented(fields.get("topology")) ?? EXAMPLE,
    next: indented(fields.get("next")),
    isRedacted: fields.has("redacted"),
    generated: {
      generate: oneOf("generate", ID_KINDS) ?? "prefixed",
      count: oneOf("count", COUNTS) ?? 1_000_000,
      prefix: fields.get("prefix") ?? "user",
      seed: Number(fields.get("seed") ?? 1) >>> 0,
    },
    sweep: oneOf("sweep", SWEEPS) ?? 72,
  };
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
