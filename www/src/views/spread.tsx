import type { JSX } from "preact";
import { useMemo } from "preact/hooks";
import type { FileFormat } from "shardwise/planning";
import { plural } from "../format.js";
import { useJob } from "../jobs/use-job.js";
import { SWEEPS } from "../scenario.js";
import { looksLikeTopology, type Topology } from "../topology.js";
import { Card, firstClick, Note, Result, Segments, Select } from "../widgets/layout.js";
import type { Workspace } from "../work.js";
import { FileField, FormatFields, GeneratorFields, PasteField } from "./id-source.js";
import { Distribution, Remarks, Sweep } from "./spread-results.js";

const SOURCES = [
  ["generate", "Generate"],
  ["paste", "Paste"],
  ["file", "File"],
] as const;
const SWEEP_OPTIONS = SWEEPS.map((shards) => [shards, plural(shards, "shard")] as const);

interface Props extends Workspace {
  topology: Topology;
  onFile: (file: File) => void;
}

/** How the chosen ids spread over today's shards, and over every other number of shards. */
export function Spread({ work, update, topology, isValid, onFile }: Props): JSX.Element {
  const { source, generated, pasted, opened, sweep } = work;
  const misplaced = source === "paste" && pasted && looksLikeTopology(pasted.contents) ? pasted.contents : undefined;
  const own = source === "file" ? opened : source === "paste" && !misplaced ? pasted : undefined;
  const ids = source === "generate" ? generated : own;
  const setFormat = (format: FileFormat): void =>
    update(source === "file" ? { opened: { ...opened!, format } } : { pasted: { ...pasted!, format } });

  // Only the placement decides the spread, so editing an address does not count the ids again.
  const { placement, shards, previous } = topology.file;
  const placed = JSON.stringify([placement, shards.map(({ name, slots }) => [name, slots])]);
  const job = useMemo(() => ids && { topology: topology.text, ids, sweep }, [placed, ids, sweep]);
  const { isRunning, progress, isCancelled, result, failure, cancel, restart } = useJob("spread", job);
  const isStale = isRunning || !isValid;
  const measured = result && result.distribution.total > 0 ? result : undefined;
  const isQuestion = failure?.code === "column_needed" || failure?.code === "unclear_header";
  return (
    <div class="stack">
      <Card
        title="Distribution"
        hint={previous ? "How these ids spread once the move is over" : "How these ids spread over the shards"}
        aside={
          <Segments label="Source of ids" value={source} options={SOURCES} onChoose={(source) => update({ source })} />
        }
        isBusy={isRunning}
      >
        {source === "generate" && <GeneratorFields value={generated} onChange={(generated) => update({ generated })} />}
        {source === "paste" && <PasteField value={pasted} onChange={(pasted) => update({ pasted })} />}
        {source === "file" && <FileField file={opened?.contents} onFile={onFile} />}
        {own && <FormatFields ids={own} onFormat={setFormat} notes={result?.notes} failure={failure} />}
        {misplaced && (
          <Note tone="warning">
            This is a topology, not a list of ids.{" "}
            <button type="button" class="link" onClick={() => update({ topology: misplaced, pasted: undefined })}>
              Move it to the editor
            </button>
          </Note>
        )}
        {(progress !== undefined || isCancelled) && (
          <div class="progress">
            {isRunning ? (
              <progress aria-label="Counting ids" value={progress} />
            ) : (
              <span role="status">Cancelled.</span>
            )}
            <button type="button" onClick={firstClick(isRunning ? cancel : restart)}>
              {isRunning ? "Cancel" : "Run again"}
            </button>
          </div>
        )}
        {(result ?? failure) && (
          <Result isStale={isStale}>
            {failure && (
              <Note tone={isQuestion ? "warning" : "error"}>
                The ids were not counted: {failure.message}.
                {failure.code === "not_plain_ids" && " If these are the ids, choose “Each whole line is an id”."}
              </Note>
            )}
            {result && <Remarks {...result} />}
            {result && <Distribution {...result} />}
          </Result>
        )}
      </Card>
      {measured && (
        <Card
          title="Shard counts"
          hint="How far the fullest shard is above the mean, under modulo"
          aside={<Select label="Up to" value={sweep} options={SWEEP_OPTIONS} onChoose={(sweep) => update({ sweep })} />}
          isBusy={isRunning}
        >
          <Result isStale={isRunning}>
            <Sweep points={measured.sweep} />
          </Result>
        </Card>
      )}
    </div>
  );
}
