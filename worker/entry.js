// The Worker is the Rust crate beside this file. worker-build's entry point would wrap each request in a class, two
// proxies and a future, which together cost more than routing does.
import { handle, initSync } from "./generated/shardwise_worker.js";
import module from "./generated/shardwise_worker_bg.wasm";

initSync({ module });

export default { fetch: handle };
