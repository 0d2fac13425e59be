// The controls that say which ids to measure.
import type { JSX } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import { ID_KINDS, type FileFormat, type IdKind } from "shardwise/planning";
import { brief, clip, whole } from "../format.js";
import type { SpreadJob } from "../jobs/jobs.js";
import type { Failure } from "../jobs/thread.js";
import { COUNTS, type Generated } from "../share.js";
import { Select } from "../widgets/layout.js";

export type Mode = "generate" | "paste" | "file";

/** The user's own ids, and how to read them. */
interface Own {
  readonly blob: Blob;
  readonly format: FileFormat;
}

export interface IdSource {
  readonly mode: Mode;
  readonly setMode: (mode: Mode) => void;
  readonly pasted: string;
  readonly setPasted: (text: string) => void;
  readonly file: File | undefined;
  readonly open: (file: File) => void;
  readonly format: FileFormat;
  readonly setFormat: (format: FileFormat) => void;
  readonly ids: SpreadJob["ids"] | undefined;
}

const KIND_NAMES: Record<IdKind, string> = {
  sequential: "Sequential numbers",
  prefixed: "Prefix and number",
  uuid: "UUIDs",
  phone: "Phone numbers",
  email: "Email addresses",
  chinese: "Chinese names",
};
/** A text area is slow with more, so a longer paste is read as a file. */
const MAX_PASTE = 200_000;
const NO_FORMAT: FileFormat = {};

/** The choice of ids. A file dropped anywhere on the page becomes the choice. */
export function useIdSource(generated: Generated): IdSource {
  const [mode, setMode] = useState<Mode>("generate");
  const [pasted, setPasted] = useState("");
  const [file, setFile] = useState<File | undefined>(undefined);
  // A format belongs to the text that it was chosen for.
  const [chosen, setChosen] = useState<Own | undefined>(undefined);
  const pastedBlob = useMemo(() => (pasted ? new Blob([pasted]) : undefined), [pasted]);
  const blob = mode === "paste" ? pastedBlob : file;
  const format = chosen && chosen.blob === blob ? chosen.format : NO_FORMAT;

  function open(opened: File): void {
    setFile(opened);
    setMode("file");
    if (/\.[ct]sv$/i.test(opened.name)) setChosen({ blob: opened, format: { format: "csv" } });
  }

  useEffect(() => {
    function accept(event: DragEvent): void {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      if (event.type === "drop" && event.dataTransfer.files[0]) open(event.dataTransfer.files[0]);
    }
    const listening = new AbortController();
    for (const type of ["dragover", "drop"] as const) addEventListener(type, accept, { signal: listening.signal });
    return () => listening.abort();
  }, []);

  const ids = useMemo(() => {
    if (mode !== "generate") return blob && { blob, ...format };
    return generated.generate === "prefixed" ? generated : { ...generated, prefix: "" };
  }, [mode, generated, blob, format]);
  const setFormat = (format: FileFormat): void => setChosen(blob && { blob, format });
  return { mode, setMode, pasted, setPasted, file, open, format, setFormat, ids };
}

export function GeneratorFields({
  generated,
  onGenerated,
}: {
  generated: Generated;
  onGenerated: (generated: Generated) => void;
}): JSX.Element {
  const set = (change: Partial<Generated>): void => onGenerated({ ...generated, ...change });
  const kind = generated.generate;
  return (
    <div class="fields">
      <Select
        label="Kind of id"
        value={kind}
        options={ID_KINDS.map((it) => [it, KIND_NAMES[it]] as const)}
        onChoose={(generate) => set({ generate })}
      />
      <Select
        label="How many"
        value={generated.count}
        options={COUNTS.map((it) => [it, whole(it)] as const)}
        onChoose={(count) => set({ count })}
      />
      {kind === "prefixed" && (
        <label class="field">
          Prefix
          <input
            value={generated.prefix}
            maxLength={200}
            spellcheck={false}
            autocapitalize="off"
            onInput={(event) => set({ prefix: event.currentTarget.value })}
          />
        </label>
      )}
      {kind !== "prefixed" && kind !== "sequential" && (
        <label class="field">
          Seed
          <input
            type="number"
            min={0}
            value={generated.seed}
            onChange={(event) => set({ seed: event.currentTarget.valueAsNumber >>> 0 })}
          />
        </label>
      )}
    </div>
  );
}

export function PasteField({ pasted, setPasted, open }: IdSource): JSX.Element {
  function divertLongPaste(event: ClipboardEvent): void {
    const text = event.clipboardData?.getData("text/plain") ?? "";
    if (text.length <= MAX_PASTE) return;
    event.preventDefault();
    open(new File([text], "Pasted text"));
  }
  return (
    <label class="field">
      Ids, one on each line, or CSV
      <textarea
        class="mono"
        rows={4}
        spellcheck={false}
        value={pasted}
        onPaste={divertLongPaste}
        onInput={(event) => setPasted(event.currentTarget.value)}
      />
    </label>
  );
}

export function FileField({ file, open }: IdSource): JSX.Element {
  function choose(input: HTMLInputElement): void {
    if (input.files?.[0]) open(input.files[0]);
    // Otherwise choosing the same file again, once it has been mended, would be no change.
    input.value = "";
  }
  return (
    <label class="drop">
      <input type="file" aria-label="File of ids" onChange={(event) => choose(event.currentTarget)} />
      <strong>
        {file ? `${clip(file.name, 60)}, ${brief(file.size)} bytes` : "Choose a file, or drop one anywhere"}
      </strong>
      <span class="hint">One id on each line, or CSV. It is read here, and not uploaded.</span>
    </label>
  );
}

/** Asks only what the core could not tell from the file: which column, and whether it has a header. */
export function FormatFields({
  source,
  failure,
}: {
  source: IdSource;
  failure: Failure | undefined;
}): JSX.Element | null {
  const { format, setFormat } = source;
  const [known, setKnown] = useState<readonly string[]>([]);
  const offered = failure?.columns?.length ? failure.columns : undefined;
  const columns = offered ?? (format.column !== undefined || format.format === "lines" ? known : []);
  const asksHeader = failure?.code === "unclear_header" || format.header !== undefined;
  if (columns.length === 0 && !asksHeader) return null;

  function chooseColumn(column: number | "lines" | undefined): void {
    setKnown(columns);
    setFormat(column === "lines" ? { format: "lines" } : { format: "csv", column });
  }
  const columnOptions = [
    [undefined, "Choose a column"] as const,
    ...columns.map((cell, index) => [index + 1, `${index + 1}: ${clip(cell, 40)}`] as const),
    ["lines", "Each whole line is an id"] as const,
  ];
  const headerOptions = [
    [undefined, "Choose"],
    [true, "Is a header"],
    [false, "Holds an id"],
  ] as const;
  const column = format.format === "lines" ? "lines" : (format.column as number | undefined);
  return (
    <div class="fields">
      {columns.length > 0 && (
        <Select label="Column of ids" value={column} options={columnOptions} onChoose={chooseColumn} />
      )}
      {asksHeader && (
        <Select
          label="The first row"
          value={format.header}
          options={headerOptions}
          onChoose={(header) => setFormat({ ...format, header })}
        />
      )}
    </div>
  );
}
