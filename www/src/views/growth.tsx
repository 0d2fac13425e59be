import type { JSX } from "preact";
import { useMemo, useRef } from "preact/hooks";
import type { ShardEntry } from "shardwise/planning";
import type { Change } from "../change.js";
import type { Draft } from "../draft.js";
import { clip, jsonText, listOf, plural, whole } from "../format.js";
import { useJob } from "../jobs/use-job.js";
import { blankShard, serverField } from "../shards.js";
import type { Topology } from "../topology.js";
import { Editor } from "../widgets/editor.js";
import { Card, Note, Result, TextField } from "../widgets/layout.js";
import { ShardList } from "../widgets/shard-list.js";
import type { Workspace } from "../work.js";
import { Migrate } from "./migrate.js";
import { OutcomePanel } from "./outcome.js";

/** Past this many new shards, their addresses are easier to paste into the editor. */
const MAX_ROWS = 32;

interface Props extends Workspace {
  topology: Topology;
  draft: Draft;
  change: Change;
}

const lacking = (shards: readonly ShardEntry[], others: readonly ShardEntry[]): ShardEntry[] => {
  const names = new Set(others.map(({ name }) => name));
  return shards.filter(({ name }) => !names.has(name));
};

function describe(today: readonly ShardEntry[], shards: readonly ShardEntry[]): string {
  const steps = Object.entries({ adding: lacking(shards, today), retiring: lacking(today, shards) })
    .filter(([, some]) => some.length > 0)
    .map(([verb, some]) => `, ${verb} ${listOf(some.map(({ name }) => clip(name, 60)))}`);
  return `From ${plural(today.length, "shard")} to ${whole(shards.length)}${steps.join("")}`;
}

/** The editor that lists them may be folded away, so this gives the first. */
const describeProblems = ({ problems: [first, ...others] }: Change): string | undefined =>
  first && `the new shards have ${plural(others.length + 1, "problem")} (${first.cause}${others[0] ? ", …" : ""})`;

/** A change of shards: what it moves by modulo and by rebalanced slots, and how to carry it out. */
export function Growth({ work, update, topology, isValid, draft, change }: Props): JSX.Element {
  const { listed, plan, problems, refusal } = change;
  const today = topology.file.shards;
  const job = useMemo(() => plan && { current: topology.text, plan }, [topology, plan]);
  const { isRunning, result, failure } = useJob("growth", job);
  // While an address is half typed the last charts stay, faded, so that the page does not jump.
  const last = useRef(result);
  const drawn = (last.current = isValid ? (result ?? last.current) : undefined);

  const setText = (text: string): void => update({ draft: { ...draft, text } });
  const setShards = (shards: readonly ShardEntry[]): void => setText(jsonText({ ...listed, shards }));
  const shards = listed?.shards ?? [];
  const obstacle = isValid ? (refusal ?? describeProblems(change) ?? failure?.message) : "the topology is not valid";
  const reset = work.draft && (
    <button type="button" onClick={() => update({ draft: undefined })}>
      Reset
    </button>
  );
  return (
    <Card title="Growth" class="growth" hint={listed && describe(today, shards)} aside={reset} isBusy={isRunning}>
      <ShardList
        shards={shards}
        newShard={() => blankShard([...today, ...shards])}
        isDisabled={!listed}
        onShards={setShards}
      />
      {lacking(shards, today)
        .slice(0, MAX_ROWS)
        .map((shard) => (
          <ServerFields shard={shard} onShard={(edited) => setShards(shards.with(shards.indexOf(shard), edited))} />
        ))}
      <details class="draft">
        <summary>Edit or paste the shards and their weights</summary>
        <Editor label="New shards JSON" text={draft.text} onText={setText} problems={problems} />
      </details>
      {obstacle && <Note tone="error">There is no plan, and nothing to download: {obstacle}.</Note>}
      {drawn && (
        <Result isStale={isRunning || !!obstacle}>
          <div class="outcomes">
            <OutcomePanel name="Modulo" file="modulo" outcome={drawn.modulo} />
            <OutcomePanel
              name="Rebalanced slots"
              file="slots"
              outcome={drawn.slots}
              isLess={drawn.modulo.moved_fraction - drawn.slots.moved_fraction > 0.0005}
            />
          </div>
        </Result>
      )}
      {isValid && <Migrate today={topology.file} shards={shards} plan={plan} isRedacted={work.isRedacted} />}
    </Card>
  );
}

/** Where a new shard's servers are. */
function ServerFields({ shard, onShard }: { shard: ShardEntry; onShard: (shard: ShardEntry) => void }): JSX.Element {
  const [name, field] = [clip(shard.name, 60), serverField(shard)];
  const [replica = "", ...others] = [shard.replicas ?? []].flat();
  function setReplica(text: string): void {
    const replicas = text === "" ? others : [text, ...others];
    onShard({ ...shard, replicas: replicas.length > 0 ? replicas : undefined });
  }
  return (
    <div class="fields">
      <TextField
        label={`${field === "primary" ? "Primary" : "Master name"} of ${name}`}
        value={shard[field] ?? ""}
        placeholder={field === "primary" ? "host:port" : ""}
        onText={(text) => onShard({ ...shard, [field]: text })}
      />
      {field === "primary" && (
        <TextField label={`Replica of ${name}`} value={replica} placeholder="optional" onText={setReplica} />
      )}
    </div>
  );
}
