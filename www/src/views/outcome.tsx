import type { JSX } from "preact";
import { finePercent, percent, plural, whole } from "../format.js";
import type { Outcome } from "../jobs/jobs.js";
import { flowChart } from "../widgets/chart-configs.js";
import { Legend, Plot } from "../widgets/chart.js";
import { Note } from "../widgets/layout.js";
import { DataTable } from "../widgets/table.js";

/** Past this many bands, a chart shows nothing that can be read. */
const MAX_BANDS = 600;

interface Props {
  name: string;
  /** A word for the names of its exports. */
  file: string;
  outcome: Outcome;
  isLess?: boolean;
}

/** What a change moves under one kind of placement. */
export function OutcomePanel({ name, file, outcome, isLess }: Props): JSX.Element {
  const { moved_fraction: moved, minimum_fraction: minimum, transfers, allTransfers, shards, warnings } = outcome;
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
      {warnings.map((warning) => (
        <Note tone="warning">{warning}</Note>
      ))}
    </section>
  );
}
