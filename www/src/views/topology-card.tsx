import type { JSX } from "preact";
import { InvalidTopologyError, type ShardEntry, type Validation } from "shardwise/planning";
import { useState } from "preact/hooks";
import { plural } from "../format.js";
import { withShards, type Topology } from "../topology.js";
import { Editor } from "../widgets/editor.js";
import { Card, Note } from "../widgets/layout.js";
import { ShardList } from "../widgets/shard-list.js";

interface Props {
  text: string;
  onText: (text: string) => void;
  validation: Validation;
  /** The last one that was valid. */
  topology: Topology | undefined;
}

/** The editor of today's topology. */
export function TopologyCard({ text, onText, validation, topology }: Props): JSX.Element {
  const { valid, problems } = validation;
  const summary = topology?.router.summary;
  const [refusal, setRefusal] = useState<{ text: string; cause: string } | undefined>(undefined);
  function change(shards: readonly ShardEntry[]): void {
    try {
      onText(withShards(topology!, shards));
    } catch (error) {
      setRefusal({ text, cause: error instanceof InvalidTopologyError ? error.problems[0]!.cause : String(error) });
    }
  }
  const hint =
    summary &&
    `${plural(summary.shards, "shard")} and ${plural(summary.read_nodes, "replica")}, placed by ${summary.placement.kind}` +
      (summary.previous ? ", moving" : "");
  const badge = (
    <span class={`badge ${valid ? "even" : "skewed"}`}>{valid ? "Valid" : plural(problems.length, "problem")}</span>
  );
  return (
    <Card
      title="Topology"
      hint={valid ? hint : topology && "The rest of the page shows the last valid topology"}
      aside={badge}
    >
      <Editor label="Topology JSON" text={text} onText={onText} {...validation} />
      {topology && (
        <ShardList shards={topology.file.shards} isDisabled={!valid || !!summary?.previous} onShards={change} />
      )}
      {refusal?.text === text && <Note tone="error">{refusal.cause}</Note>}
    </Card>
  );
}
