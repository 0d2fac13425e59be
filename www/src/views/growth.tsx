import type { JSX } from "preact";
import { useMemo, useRef } from "preact/hooks";
import { validate, type Problem } from "shardwise/planning";
import { download } from "../download.js";
import { finePercent, jsonText, percent, plural, whole } from "../format.js";
import type { Outcome } from "../jobs/jobs.js";
import { useJob } from "../jobs/use-job.js";
import { withNewShard, withoutSlots } from "../shards.js";
import { fileOf, type Topology } from "../topology.js";
import { flowChart } from "../widgets/chart-configs.js";
import { Legend, Plot } from "../widgets/chart.js";
import { Editor } from "../widgets/editor.js";
import { Card, Note } from "../widgets/layout.js";
import { ShardList } from "../widgets/shard-list.js";
import { DataTable } from "../widgets/table.js";

/** Past this many bands, a chart shows nothing that can be read. */
const MAX_BANDS = 600;
const NONE: readonly Problem[] = [];

interface Props {
  topology: Topology;
  /** The new shards as JSON. Until the user edits them, they are today's and one more. */
  next: string | undefined;
  onNext: (text: string | undefined) => void;
}

/** What a change of shards moves, by modulo and by rebalanced slots. */
export function Growth({ topology, next: edited, onNext }: Props): JSX.Element {
  const today = topology.file.shards;
  const next = useMemo(() => edited ?? jsonText({ shards: withNewShard(withoutSlots(today)) }), [edited, today]);
  const job = useMemo(() => ({ current: topology.text, next }), [topology, next]);
  const { status, result, failure } = useJob("growth", job);
  // A plan's problems have paths but no lines, which validating the text alone supplies.
  const problems = useMemo(() => {
    const placed = failure?.problems && validate(next).problems;
    return placed?.length ? placed : (failure?.problems ?? NONE);
  }, [failure, next]);
  const listed = useRef(today);
  const file = useMemo(() => (edited === undefined || validate(next).valid ? fileOf(next) : undefined), [next]);
  listed.current = file?.shards ?? listed.current;

  const isBusy = status === "running";
  const saving = result ? result.modulo.moved_fraction - result.slots.moved_fraction : 0;
  const reset = edited !== undefined && (
    <button type="button" onClick={() => onNext(undefined)}>
      Reset
    </button>
  );
  const hint = `From ${plural(today.length, "shard")} to ${whole(listed.current.length)}: the exact share of all ids that changes shard`;
  return (
    <Card title="Growth" class="growth" hint={hint} aside={reset} isBusy={isBusy}>
      <ShardList
        shards={listed.current}
        others={today}
        isDisabled={!file}
        onShards={(shards) => onNext(jsonText({ ...file, shards }))}
      />
      <details class="next">
        <summary>Edit the new shards’ addresses and weights</summary>
        <Editor label="New shards JSON" text={next} onText={onNext} problems={problems} warnings={NONE} />
      </details>
      {failure && (
        <Note tone="error">
          There is no plan:{" "}
          {failure.problems ? `the new shards have ${plural(problems.length, "problem")}` : failure.message}.
        </Note>
      )}
      {result && (
        <div class="outcomes">
          <Strategy name="Modulo" file="modulo" outcome={result.modulo} isStale={isBusy} />
          <Strategy
            name="Rebalanced slots"
            file="slots"
            outcome={result.slots}
            isStale={isBusy}
            isLess={saving > 0.0005}
          />
        </div>
      )}
    </Card>
  );
}

interface StrategyProps {
  name: string;
  /** A word for the names of its downloads. */
  file: string;
  outcome: Outcome;
  /** Whether the outcome is still that of an earlier text. */
  isStale: boolean;
  isLess?: boolean;
}

function Strategy({ name, file, outcome, isStale, isLess }: StrategyProps): JSX.Element {
  const {
    moved_fraction: moved,
    minimum_fraction: minimum,
    transfers,
    allTransfers,
    shards,
    moving,
    topology,
    warnings,
  } = outcome;
  const kind = moving ? "moving" : "final";
  const save = (): void => download(`${kind}-${file}.json`, "application/json", `${jsonText(topology)}\n`);
  return (
    <section class="outcome" aria-label={name}>
      <h3>
        {name} {isLess && <span class="badge even">Moves less</span>}
      </h3>
      <div class="figures">
        <span>
          <strong class="headline">{percent(moved)}</strong> of ids move; the minimum is {percent(minimum)}
        </span>
        <Legend
          entries={[
            ["stays", "Stay"],
            ["moves", "Move"],
          ]}
        />
      </div>
      {allTransfers <= MAX_BANDS ? (
        <Plot
          class="flows"
          label={`From each shard today to each shard afterwards: ${percent(moved)} of ids move`}
          data={outcome}
          configure={flowChart}
        />
      ) : (
        <Note tone="plain">
          {plural(allTransfers, "transfer")} are too many to draw. The table has{" "}
          {allTransfers > transfers.length ? `the largest ${whole(transfers.length)}` : "them all"}.
        </Note>
      )}
      <DataTable
        title="Table of transfers"
        file={`transfers-${file}.csv`}
        rows={transfers}
        columns={[
          ["From", (it) => it.from],
          ["To", (it) => it.to],
          ["Share of ids", (it) => it.share, finePercent],
        ]}
      />
      <DataTable
        title="Table of loads"
        file={`loads-${file}.csv`}
        rows={shards}
        columns={[
          ["Shard", (it) => it.name],
          ["Before", (it) => it.before, finePercent],
          ["After", (it) => it.after, finePercent],
        ]}
      />
      <button type="button" class={isLess ? "primary" : ""} disabled={isStale} onClick={save}>
        Download the {kind} topology
      </button>
      {warnings.map((warning) => (
        <Note tone="warning">{warning}</Note>
      ))}
    </section>
  );
}
