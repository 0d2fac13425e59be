/** A shard's servers, with no credential. An address is `host:port`, with `rediss://` before it for TLS. */
export interface Endpoints {
  /** The shard's position in the topology. Shards being retired come last. */
  readonly index: number;
  /** The shard's name. */
  readonly shard: string;
  /** The server that takes writes, or `null` if Sentinels name it. */
  readonly primary: string | null;
  /** The servers that take reads. */
  readonly replicas: readonly string[];
  /** The database number. */
  readonly database: number;
  /** The Sentinels to ask for the servers. */
  readonly sentinels?: readonly string[];
  /** The name to ask the Sentinels for. */
  readonly master_name?: string;
}

/** Which shard owns which hashes. */
export interface Placement {
  readonly kind: "modulo" | "slots";
  /** What the hash is divided by. */
  readonly base: number;
  /** The shards' names. */
  readonly shards: readonly string[];
  /** Under `slots`, each shard's ranges. */
  readonly slots?: readonly string[];
}

/** What a topology amounts to. The Worker's `GET /v1/topology` gives the same. */
export interface Summary {
  /** Sixteen hex digits that change whenever any route does. */
  readonly fingerprint: string;
  /** The deployment that the file names, if it does. */
  readonly deployment?: string;
  /** The file's epoch, if it has one. Within one deployment, a newer topology has a higher epoch. */
  readonly epoch?: number;
  /** The number of shards that own ids. */
  readonly shards: number;
  /** The number of replicas listed for them. */
  readonly read_nodes: number;
  /** The number of their primaries. */
  readonly write_nodes: number;
  readonly placement: Placement;
  /** The placement being left, if the topology is moving. */
  readonly previous: Placement | null;
  /** Every shard, by index. */
  readonly endpoints: readonly Endpoints[];
}
