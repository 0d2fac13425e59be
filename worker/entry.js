// The Worker is the Rust crate beside this file. docs/worker.md says why worker-build does not make this entry point.
import { finish_restart, handle, initSync, schedule_restart } from "./generated/shardwise_worker.js";
import module from "./generated/shardwise_worker_bg.wasm";

initSync({ module });

/** A panic runs no destructor, so it leaves the module's state half-changed. */
function restart() {
  schedule_restart();
  finish_restart();
}

// A panic in a future has no caller to catch it.
globalThis.addEventListener("error", ({ error }) => {
  if (error instanceof WebAssembly.RuntimeError) restart();
});

export default {
  /** @type {(request: Request, env: object) => Response | Promise<Response>} */
  fetch(request, env) {
    try {
      return handle(request, env);
    } catch (error) {
      restart();
      throw error;
    }
  },
};
