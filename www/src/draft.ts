// The shards that the user wants, as typed under Growth, and how they follow today's topology.
import type { ShardEntry, TopologyFile } from "shardwise/planning";
import { jsonText } from "./format.js";
import { blankShard, serverField, withoutSlots } from "./shards.js";

export interface Draft {
  /** A topology's JSON, which needs only `shards`. */
  readonly text: string;
  /** The topology that the text is an edit of. */
  readonly basis: TopologyFile;
}

/** Today's shards and one more. */
export const firstDraft = (today: TopologyFile): Draft => ({
  text: jsonText({ shards: [...withoutSlots(today.shards), blankShard(today.shards)] }),
  basis: today,
});

/** What a draft's text lists, if that is shards with names. Whether they are valid is for the core to say. */
export function listedIn(text: string): TopologyFile | undefined {
  try {
    const listed = JSON.parse(text.trim()) as TopologyFile;
    return listed.shards.every(({ name }) => typeof name === "string") ? listed : undefined;
  } catch {
    return undefined;
  }
}

const isSame = (left: unknown, right: unknown): boolean => JSON.stringify(left) === JSON.stringify(right);
const byName = ({ shards }: TopologyFile): Map<string, ShardEntry> => new Map(shards.map((it) => [it.name, it]));
const serverOf = (shard: ShardEntry): string | undefined => shard[serverField(shard)]?.replace(/\/\/.*@/, "//");

/** `edited` is an edit of `before`. Each field that has changed since then takes its value from `now`. */
function updated<Entry extends object>(edited: Entry, before: Entry, now: Entry, fields: string[]): Entry {
  const changed = (fields as (keyof Entry)[]).filter((field) => !isSame(before[field], now[field]));
  return { ...edited, ...Object.fromEntries(changed.map((field) => [field, now[field]])) };
}

/**
 * The same edit, made to today's topology. Added shards stay added. A shard stays deleted or changed only while its
 * name is on the same server, so that an edit of one deployment never retires another's shard.
 */
export function follow(draft: Draft, today: TopologyFile): Draft {
  const listed = !isSame(draft.basis, today) && listedIn(draft.text);
  if (!listed) return draft;
  const [wanted, earlier, current] = [byName(listed), byName(draft.basis), byName(today)];
  const staying = today.shards.flatMap((now) => {
    const [edited, before] = [wanted.get(now.name), earlier.get(now.name)];
    if (!before || serverOf(before) !== serverOf(now)) return [now];
    return edited ? [updated(edited, before, now, Object.keys({ ...before, ...now }))] : [];
  });
  const added = listed.shards.filter(({ name }) => !earlier.has(name) && !current.has(name));
  const settings = updated(listed, draft.basis, today, Object.keys(listed));
  return { text: jsonText({ ...settings, shards: withoutSlots([...staying, ...added]) }), basis: today };
}
