// Starts the Rust core, and views the memory that it shares with JavaScript. See wasm/src/exchange.rs.
import { initSync } from "../generated/shardwise.js";
import source from "../generated/shardwise_bg.wasm";

/** @internal */
export const core = initSync({ module: source });

/** The longest id, in bytes of UTF-8. @internal */
export const MAX_ID_BYTES = core.exchange_units();

function view() {
  const { buffer } = core.memory;
  return {
    bytes: new Uint8Array(buffer, core.input_address(), MAX_ID_BYTES),
    words: new Int32Array(buffer, core.input_address(), MAX_ID_BYTES / 4),
    units: new Uint16Array(buffer, core.input_address(), MAX_ID_BYTES),
    output: new Uint16Array(buffer, core.output_address(), MAX_ID_BYTES),
  };
}

let views = view();

/** Views that hold until the core next allocates, since growing its memory empties the old ones. @internal */
export function exchange(): ReturnType<typeof view> {
  if (views.bytes.length === 0) views = view();
  return views;
}
