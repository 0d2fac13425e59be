import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { InvalidTopologyError, validate, type ShardEntry, type TopologyFile } from "shardwise/planning";
import { plural } from "../format.js";
import { sampleShard } from "../shards.js";
import { withShards } from "../topology.js";
import { Editor } from "../widgets/editor.js";
import { Card, FileChoice, Note } from "../widgets/layout.js";
import { ShardList } from "../widgets/shard-list.js";
import type { Workspace } from "../work.js";

interface Props extends Workspace {
  onFile: (file: File) => void;
  fileFault: string | undefined;
}

function describe({ shards, placement, previous }: TopologyFile): string {
  const replicas = shards.flatMap((shard) => shard.replicas ?? []).length;
  const placed = `placed by ${placement?.kind ?? "modulo"}${previous ? ", moving" : ""}`;
  return `${plural(shards.length, "shard")} and ${plural(replicas, "replica")}, ${placed}`;
}

/** The editor of today's topology. */
export function TopologyCard({ work, update, topology, onFile, fileFault }: Props): JSX.Element {
  const text = work.topology;
  const { valid, problems, warnings } = useMemo(() => validate(text), [text]);
  const [refusal, setRefusal] = useState<{ text: string; cause: string } | undefined>(undefined);
  function change(shards: readonly ShardEntry[]): void {
    try {
      update({ topology: withShards(topology!, shards) });
    } catch (error) {
      setRefusal({ text, cause: error instanceof InvalidTopologyError ? error.problems[0]!.cause : String(error) });
    }
  }
  const aside = (
    <div class="actions">
      <span class={`badge ${valid ? "even" : "skewed"}`}>{valid ? "Valid" : plural(problems.length, "problem")}</span>
      <FileChoice label="Open file" class="button" onFile={onFile}>
        Open file
      </FileChoice>
    </div>
  );
  const hint = topology && (valid ? describe(topology.file) : "The faded figures are those of the last valid topology");
  return (
    <Card title="Topology" hint={hint} aside={aside}>
      {fileFault && <Note tone="error">{fileFault}</Note>}
      {work.isRedacted && (
        <Note tone="warning">
          User names and passwords are never stored or shared, so this copy lacks them. Open or paste your file again,
          or{" "}
          <button type="button" class="link" onClick={() => update({ isRedacted: false })}>
            go on without them
          </button>
          .
        </Note>
      )}
      <Editor
        label="Topology JSON"
        text={text}
        onText={(topology) => update({ topology })}
        problems={problems}
        warnings={warnings}
      />
      {topology && (
        <ShardList
          shards={topology.file.shards}
          newShard={() => sampleShard(topology.file.shards)}
          isDisabled={!valid || !!topology.file.previous}
          onShards={change}
        />
      )}
      {refusal?.text === text && <Note tone="error">{refusal.cause}</Note>}
    </Card>
  );
}
