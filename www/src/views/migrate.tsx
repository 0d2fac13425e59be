import type { JSX } from "preact";
import type { Plan, ShardEntry, TopologyFile } from "shardwise/planning";
import { editedFile } from "../change.js";
import { download } from "../download.js";
import { clip, jsonText, listOf } from "../format.js";
import { isBlank, isLoopback } from "../shards.js";
import { Note } from "../widgets/layout.js";

interface Props {
  today: TopologyFile;
  /** As the draft lists them. */
  shards: readonly ShardEntry[];
  plan: Plan | undefined;
  isRedacted: boolean;
}

const named = (shards: readonly ShardEntry[]): string => listOf(shards.map(({ name }) => clip(name, 60)));

/** Why a planned change is not yet a file to run. */
function whatIsMissing({ shards, plan, isRedacted }: Props): string | undefined {
  if (shards.some(isBlank)) return `To download the file, first name the server of ${named(shards.filter(isBlank))}.`;
  if (isRedacted) return "To download the file, first restore its user names and passwords under Topology.";
  return plan?.moving ? undefined : "No id changes shard, so there is nothing to migrate.";
}

/** The edited file, and the command that carries it out. */
export function Migrate(props: Props): JSX.Element {
  const { today, shards, plan } = props;
  const missing = plan && whatIsMissing(props);
  const local = shards.filter(({ primary }) => isLoopback(primary ?? ""));
  const isMixed = local.length > 0 && shards.some(({ primary }) => primary !== "" && !isLoopback(primary ?? ""));
  const save = (): void =>
    plan && download("topology.json", "application/json", `${jsonText(editedFile(today, plan))}\n`);
  return (
    <div class="migrate">
      <div class="actions">
        <button type="button" class="primary" disabled={!plan || !!missing} onClick={save}>
          Download topology.json
        </button>
        <span>
          Put it in place of your file, and run <code class="command">shardwise migrate</code>
        </span>
      </div>
      <p class="hint">
        The command moves ids as under “Rebalanced slots”, and writes the new slots into the file.
        {today.placement?.kind !== "slots" && (
          <>
            {" "}
            To keep modulo, add <code>--modulo</code>.
          </>
        )}
      </p>
      {missing && <Note tone="warning">{missing}</Note>}
      {plan && isMixed && (
        <Note tone="warning">Only some shards are on loopback: {named(local)}. Check their addresses.</Note>
      )}
    </div>
  );
}
