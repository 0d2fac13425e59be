// The package's build turns this import into bytes, or for Workers into a compiled module.
declare module "*/shardwise_bg.wasm" {
  const source: Uint8Array<ArrayBuffer> | WebAssembly.Module;
  export default source;
}
