export { hash, type Id } from "./id.js";
export { MOVING, Router, type MovingRoute, type Route, type SettledRoute } from "./router.js";
export type { Endpoints, Placement, Summary } from "./summary.js";
export type * from "./topology-file.js";
export {
  InvalidTopologyError,
  validate,
  type Position,
  type Problem,
  type TopologySource,
  type Validation,
} from "./topology.js";
