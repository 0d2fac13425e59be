import type { JSX } from "preact";
import type { SweepPoint } from "shardwise/planning";
import { clip, finePercent, listOf, plural, ratio, VERDICTS, whole } from "../format.js";
import type { SpreadResult } from "../jobs/jobs.js";
import { distributionChart, sweepChart } from "../widgets/chart-configs.js";
import { Legend, Plot } from "../widgets/chart.js";
import { Note } from "../widgets/layout.js";
import { DataTable } from "../widgets/table.js";

const NAMED_COUNTS = 16;

/** What was left out, and what was hashed although it may be no id. It goes before the verdict, which depends on it. */
export function Remarks({ distribution: { padded }, notes }: SpreadResult): JSX.Element {
  const warnings = notes?.warnings ?? [];
  return (
    <>
      {notes?.header && <Note tone="plain">“{clip(notes.header, 60)}” is read as the header, not as an id.</Note>}
      {warnings.map(({ message }) => (
        <Note tone="warning">{message}.</Note>
      ))}
      {padded.count > 0 && !warnings.some(({ code }) => code === "padded") && (
        <Note tone="warning">
          White space begins or ends {plural(padded.count, "id")}, such as{" "}
          <code>{JSON.stringify(clip(padded.examples[0]!, 60))}</code>. It is hashed as part of the id.
        </Note>
      )}
    </>
  );
}

/** The verdict and the counts. */
export function Distribution({ distribution }: SpreadResult): JSX.Element {
  const { total, shards, verdict, summary, fullest_over_mean, chi_square, chi_square_limit } = distribution;
  if (total === 0) return <Note tone="plain">There are no ids in this text.</Note>;
  const [lead, ...detail] = summary.split(":");
  return (
    <>
      <p class={`note verdict ${verdict}`} role="status">
        <strong>{lead}:</strong>
        {detail.join(":")}
      </p>
      <div class="figures">
        <span>
          <strong>{whole(total)}</strong> {total === 1 ? "id" : "ids"}
        </span>
        <span>
          Fullest <strong>{ratio(fullest_over_mean)}</strong> × mean
        </span>
        <span>
          χ² <strong>{chi_square.toFixed(1)}</strong>, noise up to {chi_square_limit.toFixed(1)}
        </span>
        <Legend entries={[["level", "Expected"]]} />
      </div>
      <Plot
        class="distribution"
        label={`Ids on each shard. ${summary}`}
        data={distribution}
        configure={distributionChart}
      />
      <DataTable
        title="Table of shards"
        file="distribution.csv"
        rows={shards}
        columns={[
          ["Shard", (shard) => shard.name],
          ["Ids", (shard) => shard.count, whole],
          ["Share", (shard) => shard.share, finePercent],
          ["Expected share", (shard) => shard.expected_share, finePercent],
        ]}
      />
    </>
  );
}

function advice(points: readonly SweepPoint[]): string {
  const bad = points.filter(({ verdict }) => verdict === "skewed").map(({ shards }) => shards);
  const unknown = points.filter(({ verdict }) => verdict === "too_few").length;
  const caveat =
    unknown > 0
      ? `There are too few ids to judge ${unknown === points.length ? "any count" : plural(unknown, "count")}.`
      : "";
  if (bad.length > 0) return `Bad counts for these ids: ${listOf(bad, NAMED_COUNTS)}. ${caveat}`;
  return caveat || "No count here is bad for these ids.";
}

/** The verdict at each number of shards. */
export function Sweep({ points }: { points: readonly SweepPoint[] }): JSX.Element {
  const legend = Object.entries(VERDICTS).filter(([verdict]) => points.some((point) => point.verdict === verdict));
  return (
    <>
      <div class="figures">
        <strong>{advice(points)}</strong>
        <Legend entries={legend} />
      </div>
      <Plot
        class="sweep"
        label={`The fullest shard at each shard count. ${advice(points)}`}
        data={points}
        configure={sweepChart}
      />
      <DataTable
        title="Table of shard counts"
        file="shard-counts.csv"
        rows={points}
        columns={[
          ["Verdict", (point) => VERDICTS[point.verdict]],
          ["Shards", (point) => point.shards, whole],
          ["Fullest over mean", (point) => point.fullest_over_mean, ratio],
          ["Chi-square", (point) => point.chi_square, (value) => value.toFixed(1)],
        ]}
      />
    </>
  );
}
