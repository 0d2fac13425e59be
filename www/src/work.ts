// Everything that the user has entered or chosen, and how it outlasts a reload.
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { FileFormat } from "shardwise/planning";
import { planChange, type Change } from "./change.js";
import { firstDraft, follow, type Draft } from "./draft.js";
import { hasCredentials, readFragment, redacted, type Scenario } from "./scenario.js";
import type { Theme } from "./theme.js";
import { topologyIn, type Topology } from "./topology.js";

/** The user's own ids, and how to read them. */
export interface OwnIds<Contents> {
  readonly contents: Contents;
  readonly format: FileFormat;
}

/** What the tab's storage holds. */
interface Stored extends Scenario {
  /** The id to route. */
  readonly id: string;
  readonly theme?: Theme;
}

export interface Work extends Omit<Stored, "next"> {
  readonly draft: Draft | undefined;
  readonly source: "generate" | "paste" | "file";
  readonly pasted?: OwnIds<string>;
  readonly opened?: OwnIds<File>;
}

export interface Workspace {
  readonly work: Work;
  readonly update: (change: Partial<Work>) => void;
  /** Goes back to what the address describes. */
  readonly startOver: () => void;
  /** The last topology that was valid, so that the page keeps its shape while the user types. */
  readonly topology: Topology | undefined;
  /** Whether that is the one in the editor. */
  readonly isValid: boolean;
  /** The draft, as it follows that topology. */
  readonly draft: Draft | undefined;
  readonly change: Change | undefined;
  /** The work without credentials, unless a problem keeps them from being taken out. */
  readonly scenario: Scenario | undefined;
}

function newWork(fragment: string, stored?: Stored): Work {
  const { next, ...rest } = stored ?? { ...readFragment(fragment), id: "user1" };
  const basis = topologyIn(rest.topology)?.file ?? { shards: [] };
  return { ...rest, draft: next === undefined ? undefined : { text: next, basis }, source: "generate" };
}

/** Going to another share link and back loads no page, so the work on each stays whole. */
const held = new Map<string, Work>();

/** A browser may forbid storage, or have no room in it. */
function withStorage<Result>(use: (storage: Storage) => Result): Result | undefined {
  try {
    return use(sessionStorage);
  } catch {
    return undefined;
  }
}

/** The work on a share link's fragment. Leaving the page asks first if some of it is not stored. */
export function useWorkspace(fragment: string): Workspace {
  const key = `shardwise ${location.pathname}${fragment}`;
  const stored = (): Stored | undefined => withStorage((it) => JSON.parse(it.getItem(key)!) as Stored | undefined);
  const [work, setWork] = useState(() => held.get(key) ?? newWork(fragment, stored()));
  held.set(key, work);

  const valid = useMemo(() => topologyIn(work.topology), [work.topology]);
  const last = useRef(valid);
  const topology = (last.current = valid ?? last.current);
  const draft = useMemo(
    () => topology && (work.draft ? follow(work.draft, topology.file) : firstDraft(topology.file)),
    [topology, work.draft],
  );
  const change = useMemo(() => topology && draft && planChange(topology, draft.text), [topology, draft]);
  const edited = work.draft && change;
  const texts = useMemo(() => topology && redacted(topology, edited), [topology, edited]);

  const isWhole = !!valid && (!edited || !!edited.plan);
  const { generated, sweep, id, theme } = work;
  const scenario = texts && { ...texts, isRedacted: texts.isRedacted || work.isRedacted, generated, sweep };
  useLayoutEffect(() => {
    // While the draft has a problem, its last good text stays stored, as long as the topology does.
    const before = stored();
    const next = edited && !edited.plan && before?.topology === texts?.topology ? before?.next : texts?.next;
    const json = scenario && JSON.stringify({ ...scenario, next, id, theme } satisfies Stored);
    const isStored = json && withStorage((storage) => (storage.setItem(key, json), true));
    const isKept = isStored && isWhole && !texts?.isRedacted && !work.pasted;
    onbeforeunload = isKept ? null : (event) => event.preventDefault();
  }, [work]);

  function update(change: Partial<Work>): void {
    // Once the credentials are back, nothing is missing.
    const entered = work.isRedacted && change.topology !== undefined && topologyIn(change.topology);
    setWork((before) => ({ ...before, ...(entered && hasCredentials(entered) && { isRedacted: false }), ...change }));
  }

  const startOver = (): void => setWork({ ...newWork(fragment), theme });
  return {
    work,
    update,
    startOver,
    topology,
    isValid: !!valid,
    draft,
    change,
    scenario: isWhole ? scenario : undefined,
  };
}
