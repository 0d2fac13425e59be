import type { JSX } from "preact";
import { useEffect, useMemo } from "preact/hooks";
import { explain, hash, Router, type Arithmetic, type Endpoints } from "shardwise/planning";
import type { Topology } from "../topology.js";
import { Card, Note, Result, TextField } from "../widgets/layout.js";

/** Of a long id, only the last steps of the hash are shown. */
const STEPS_SHOWN = 6;
/** At three bytes a unit, this is within the core's limit. */
const MAX_UNITS = 20_000;

interface Props {
  topology: Topology;
  /** Whether the editor has gone on from that topology. */
  isStale: boolean;
  id: string;
  onId: (id: string) => void;
}

/** Where one id goes, and why. */
export function Lookup({ topology: { text }, isStale, id, onId }: Props): JSX.Element {
  const router = useMemo(() => new Router(text), [text]);
  useEffect(() => () => router.free(), [router]);
  const arithmetic = useMemo(() => explain(text, id), [text, id]);
  const route = router.route(id);
  const owner = route.moving ? route.to : route;
  return (
    <Card title="Route an id" class="lookup" hint="The same hash as the Java router, one UTF-16 unit at a time">
      <TextField label="Id" value={id} maxLength={MAX_UNITS} onText={onId} />
      {id !== id.trim() && <Note tone="warning">White space begins or ends this id, and is hashed with it.</Note>}
      <Result isStale={isStale}>
        <dl class="steps">
          <dt>Steps</dt>
          <dd>
            <HashSteps id={id} />
          </dd>
          <dt>Hash</dt>
          <dd class="mono">
            <strong>{route.hash}</strong>
          </dd>
          <dt>Place</dt>
          <dd class="mono">
            {router.summary.placement.kind === "modulo" ? <Remainder {...arithmetic} /> : <Slot {...arithmetic} />}
          </dd>
        </dl>
        <div class="routes" aria-live="polite">
          {route.moving && <Note tone="warning">This id is changing shard, so its keys may be at either end.</Note>}
          {route.moving && <Servers title="From shard" {...route.from} />}
          <Servers title={route.moving ? "To shard" : "Shard"} {...owner} />
        </div>
      </Result>
    </Card>
  );
}

/** Half of an emoji, or a unit that draws nothing by itself, is written as Java would escape it. */
const unitText = (unit: string): string =>
  /[\p{C}\p{M}]/u.test(unit) ? `\\u${unit.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}` : unit;

/** Each step's value is the core's hash of the id up to that unit. */
function HashSteps({ id }: { id: string }): JSX.Element {
  const first = Math.max(0, id.length - STEPS_SHOWN);
  const step = (position: number): JSX.Element => (
    <li>
      <kbd>{unitText(id[position]!)}</kbd>
      <span>
        {hash(id.slice(0, position))} × 131 + {id.charCodeAt(position)}
      </span>
      <span>→ {hash(id.slice(0, position + 1))}</span>
    </li>
  );
  return (
    <>
      <p class="hint">
        {first > 0 ? `The last ${STEPS_SHOWN} of ${id.length}.` : "From 0."} Each keeps the low 31 bits.
      </p>
      <ol class="hash-steps mono">{Array.from({ length: id.length - first }, (_, index) => step(first + index))}</ol>
    </>
  );
}

function Remainder({ hash, base, row }: Arithmetic): JSX.Element {
  return (
    <>
      {hash} mod {base} = <strong>{row}</strong> <span class="hint">counting shards from 0</span>
    </>
  );
}

function Slot({ hash, base, row, row_length: length, mix, slot }: Arithmetic): JSX.Element {
  return (
    <>
      <div>
        {hash} mod {base} = row {row}
      </div>
      <div>
        fmix32({hash}) = {mix}
      </div>
      <div>
        {row} × {length} + ({mix} × {length} {">>"} 32) = slot <strong>{slot}</strong>
      </div>
    </>
  );
}

function Servers({
  title,
  shard,
  primary,
  replicas,
  database,
  sentinels,
  master_name,
}: Endpoints & { title: string }): JSX.Element {
  const facts = sentinels
    ? { Sentinels: sentinels.join(", "), "Master name": master_name }
    : { Primary: primary, Replicas: replicas.join(", ") || "none" };
  return (
    <dl class="servers">
      {Object.entries({ [title]: shard, ...facts, Database: database }).map(([name, value]) => (
        <div>
          <dt>{name}</dt>
          <dd class="mono">{value}</dd>
        </div>
      ))}
    </dl>
  );
}
