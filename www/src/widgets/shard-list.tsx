import type { JSX } from "preact";
import { useRef } from "preact/hooks";
import type { ShardEntry } from "shardwise/planning";
import { clip } from "../format.js";
import { withNewShard } from "../shards.js";

interface Props {
  shards: readonly ShardEntry[];
  /** Shards whose names and ports a new one must avoid too. */
  others?: readonly ShardEntry[];
  isDisabled: boolean;
  onShards: (shards: readonly ShardEntry[]) => void;
}

/** A button that removes each shard, and one that adds another. */
export function ShardList({ shards, others, isDisabled, onShards }: Props): JSX.Element {
  const add = useRef<HTMLButtonElement>(null);
  function remove(shard: ShardEntry): void {
    // The pressed button is about to go, and the keyboard's place with it.
    add.current!.focus();
    onShards(shards.filter((other) => other !== shard));
  }
  return (
    <div class="shard-list">
      <button type="button" ref={add} disabled={isDisabled} onClick={() => onShards(withNewShard(shards, others))}>
        <span aria-hidden="true">+</span> Add shard
      </button>
      <div class="chips">
        {shards.map((shard) => (
          <button
            type="button"
            class="chip"
            aria-label={`Remove shard ${shard.name}`}
            title={`Remove shard ${shard.name}`}
            disabled={isDisabled || shards.length === 1}
            onClick={() => remove(shard)}
          >
            {clip(shard.name)} <span aria-hidden="true">×</span>
          </button>
        ))}
      </div>
    </div>
  );
}
