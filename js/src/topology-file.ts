// A topology as it is written. topology.schema.json describes each field.

/** A topology file, as an object. */
export interface TopologyFile {
  readonly $schema?: string;
  readonly version?: number;
  readonly deployment?: string;
  readonly epoch?: number;
  readonly placement?: PlacementEntry;
  readonly defaults?: SettingsEntry;
  readonly keys?: readonly string[];
  readonly pinned?: readonly string[];
  readonly disposable?: boolean;
  readonly shards: readonly ShardEntry[];
  readonly previous?: PreviousEntry;
}

/** How ids are placed on shards. */
export interface PlacementEntry {
  /** Any string is accepted, since an imported JSON file has that type. The core checks it. */
  readonly kind: "modulo" | "slots" | (string & {});
  readonly base?: number;
}

/** A primary and its replicas, or the Sentinels that know them. */
export interface ShardEntry extends SettingsEntry {
  readonly name: string;
  readonly primary?: string;
  readonly replicas?: readonly string[];
  readonly sentinels?: readonly string[];
  readonly master_name?: string;
  readonly slots?: string;
  readonly weight?: number;
}

/** How to connect. */
export interface SettingsEntry {
  readonly database?: number;
  readonly timeout_ms?: number;
  readonly pool_size?: number;
  readonly username?: string;
  readonly password?: string;
  readonly password_env?: string;
  readonly password_file?: string;
  readonly tls?: boolean;
  readonly ca_file?: string;
  readonly cert_file?: string;
  readonly key_file?: string;
  readonly stale_reads?: boolean;
  readonly sentinel_username?: string;
  readonly sentinel_password_env?: string;
}

/** The placement that a moving topology leaves. */
export interface PreviousEntry {
  readonly placement?: PlacementEntry;
  readonly shards: readonly ShardEntry[];
}
