// This entry has its own, larger core. It routes too, so that a page that plans loads only one.
export * from "../index.js";
export { analyze, listIds, sweep } from "./analysis.js";
export { IdFileError, type FileFormat, type FileIds, type FileNotes, type FileWarning } from "./file.js";
export { ID_KINDS, type GeneratedIds, type IdKind } from "./generator.js";
export { explain, withoutCredentials, type Arithmetic } from "./inspect.js";
export { plan, PlanError, type Change } from "./plan.js";
export type * from "./results.js";
export { Tally, type Ids, type Measures, type Report } from "./tally.js";
