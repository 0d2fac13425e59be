import type { JSX } from "preact";
import { useRef } from "preact/hooks";
import type { ShardEntry } from "shardwise/planning";
import { labelsOf } from "../format.js";
import { firstClick } from "./layout.js";

interface Props {
  shards: readonly ShardEntry[];
  newShard: () => ShardEntry;
  isDisabled: boolean;
  onShards: (shards: readonly ShardEntry[]) => void;
}

/** A button that removes each shard, and one that adds another. */
export function ShardList({ shards, newShard, isDisabled, onShards }: Props): JSX.Element {
  const add = useRef<HTMLButtonElement>(null);
  const labels = labelsOf(shards.map(({ name }) => name));
  function remove(shard: ShardEntry): void {
    // The pressed button is about to go, and the keyboard's place with it.
    add.current!.focus();
    onShards(shards.filter((other) => other !== shard));
  }
  return (
    <div class="shard-list">
      <button type="button" ref={add} disabled={isDisabled} onClick={() => onShards([...shards, newShard()])}>
        <span aria-hidden="true">+</span> Add shard
      </button>
      <div class="chips">
        {shards.map((shard, index) => (
          <button
            type="button"
            class="chip"
            aria-label={`Remove shard ${shard.name}`}
            title={`Remove shard ${shard.name}`}
            disabled={isDisabled || shards.length === 1}
            onClick={firstClick(() => remove(shard))}
          >
            {labels[index]} <span aria-hidden="true">×</span>
          </button>
        ))}
      </div>
    </div>
  );
}
