import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { SweepPoint } from "shardwise/planning";
import { clip, finePercent, plural, ratio, VERDICTS, whole } from "../format.js";
import type { SpreadResult } from "../jobs/jobs.js";
import { useJob } from "../jobs/use-job.js";
import type { Generated } from "../share.js";
import type { Topology } from "../topology.js";
import { distributionChart, sweepChart } from "../widgets/chart-configs.js";
import { Legend, Plot } from "../widgets/chart.js";
import { Card, Note, Segments, Select } from "../widgets/layout.js";
import { DataTable } from "../widgets/table.js";
import { FileField, FormatFields, GeneratorFields, PasteField, useIdSource } from "./id-source.js";

const MODES = [
  ["generate", "Generate"],
  ["paste", "Paste"],
  ["file", "File"],
] as const;
const SWEEPS = [32, 72, 144, 256, 1024].map((shards) => [shards, plural(shards, "shard")] as const);
const NAMED_COUNTS = 16;

interface Props {
  topology: Topology;
  generated: Generated;
  onGenerated: (generated: Generated) => void;
}

/** How the chosen ids spread over today's shards, and over every other number of shards. */
export function Spread({ topology, generated, onGenerated }: Props): JSX.Element {
  const source = useIdSource(generated);
  const [sweep, setSweep] = useState(72);
  const { ids, mode } = source;
  const { placement, previous } = topology.router.summary;
  // Only the placement decides the spread, so editing an address does not count the ids again.
  const job = useMemo(() => ids && { topology: topology.text, ids, sweep }, [JSON.stringify(placement), ids, sweep]);
  const { status, progress, result, failure, cancel, restart } = useJob("spread", job);
  const isBusy = status === "running";
  const measured = result && result.distribution.total > 0 ? result : undefined;
  const isQuestion = failure?.code === "column_needed" || failure?.code === "unclear_header";
  return (
    <div class={`stack ${progress === undefined ? "" : "stale"}`}>
      <Card
        title="Distribution"
        hint={previous ? "How these ids spread once the move is over" : "How these ids spread over the shards"}
        aside={<Segments label="Source of ids" value={mode} options={MODES} onChoose={source.setMode} />}
        isBusy={isBusy}
      >
        {mode === "generate" && <GeneratorFields generated={generated} onGenerated={onGenerated} />}
        {mode === "paste" && <PasteField {...source} />}
        {mode === "file" && <FileField {...source} />}
        {mode !== "generate" && <FormatFields source={source} failure={failure} />}
        {(progress !== undefined || status === "cancelled") && (
          <div class="progress">
            {isBusy ? <progress aria-label="Counting ids" value={progress} /> : <span role="status">Cancelled.</span>}
            <button type="button" onClick={isBusy ? cancel : restart}>
              {isBusy ? "Cancel" : "Run again"}
            </button>
          </div>
        )}
        {failure && <Note tone={isQuestion ? "warning" : "error"}>The ids were not counted: {failure.message}.</Note>}
        {result && !measured && <Note tone="plain">There are no ids in this text.</Note>}
        {measured && <Distribution {...measured} />}
      </Card>
      {measured && (
        <Card
          title="Shard counts"
          hint="How far the fullest shard is above the mean, under modulo"
          aside={<Select label="Up to" value={sweep} options={SWEEPS} onChoose={setSweep} />}
          isBusy={isBusy}
        >
          <Sweep points={measured.sweep} />
        </Card>
      )}
    </div>
  );
}

function Distribution({ distribution, notes }: SpreadResult): JSX.Element {
  const { total, shards, verdict, summary, padded, fullest_over_mean, chi_square, chi_square_limit } = distribution;
  const [lead, ...detail] = summary.split(":");
  return (
    <div class="result">
      <p class={`note verdict ${verdict}`} role="status">
        <strong>{lead}:</strong>
        {detail.join(":")}
      </p>
      {padded.count > 0 && (
        <Note tone="warning">
          White space begins or ends {plural(padded.count, "id")}, such as{" "}
          <code>{JSON.stringify(clip(padded.examples[0]!, 60))}</code>. It is hashed as part of the id.
        </Note>
      )}
      {!!notes?.rows_without_id && (
        <Note tone="warning">Left out for having no id: {plural(notes.rows_without_id, "row")}.</Note>
      )}
      {notes?.header && <Note tone="plain">“{clip(notes.header, 60)}” is read as the header, not as an id.</Note>}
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
    </div>
  );
}

function advice(points: readonly SweepPoint[]): string {
  const bad = points.filter(({ verdict }) => verdict === "skewed").map(({ shards }) => shards);
  const unknown = points.filter(({ verdict }) => verdict === "too_few").length;
  const more = bad.length > NAMED_COUNTS ? ` and ${bad.length - NAMED_COUNTS} more` : "";
  const caveat =
    unknown > 0
      ? `There are too few ids to judge ${unknown === points.length ? "any count" : plural(unknown, "count")}.`
      : "";
  if (bad.length > 0) return `Bad counts for these ids: ${bad.slice(0, NAMED_COUNTS).join(", ")}${more}. ${caveat}`;
  return caveat || "No count here is bad for these ids.";
}

function Sweep({ points }: { points: readonly SweepPoint[] }): JSX.Element {
  const legend = Object.entries(VERDICTS).filter(([verdict]) => points.some((point) => point.verdict === verdict));
  return (
    <div class="result">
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
    </div>
  );
}
