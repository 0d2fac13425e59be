// The controls that say which ids to measure.
import type { JSX } from "preact";
import { ID_KINDS, type FileFormat, type FileNotes, type IdKind } from "shardwise/planning";
import { brief, clip, whole } from "../format.js";
import type { Failure } from "../jobs/thread.js";
import { useJob } from "../jobs/use-job.js";
import { COUNTS, type Generated } from "../scenario.js";
import { FileChoice, Select, TextField } from "../widgets/layout.js";
import { TextBox } from "../widgets/text-box.js";
import type { OwnIds } from "../work.js";

const KIND_NAMES: Record<IdKind, string> = {
  sequential: "Sequential numbers",
  prefixed: "Prefix and number",
  uuid: "UUIDs",
  phone: "Phone numbers",
  email: "Email addresses",
  chinese: "Chinese names",
};

interface Props<Value> {
  value: Value;
  onChange: (value: Value) => void;
}

export function GeneratorFields({ value: generated, onChange }: Props<Generated>): JSX.Element {
  const set = (change: Partial<Generated>): void => onChange({ ...generated, ...change });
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
        <TextField label="Prefix" value={generated.prefix} maxLength={200} onText={(prefix) => set({ prefix })} />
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

/** The way to read the text holds through edits, until the whole text is replaced. */
export function PasteField({ value, onChange }: Props<OwnIds<string> | undefined>): JSX.Element {
  const label = "Ids, one on each line, or CSV";
  const setText = (contents: string, isNew: boolean): void =>
    onChange(contents ? { contents, format: value && !isNew ? value.format : {} } : undefined);
  return (
    <div class="field pasted">
      <span aria-hidden="true">{label}</span>
      <TextBox label={label} text={value?.contents ?? ""} onText={setText} />
    </div>
  );
}

export function FileField({ file, onFile }: { file: File | undefined; onFile: (file: File) => void }): JSX.Element {
  return (
    <FileChoice label="File of ids" class="drop" onFile={onFile}>
      <strong>
        {file ? `${clip(file.name, 60)}, ${brief(file.size)} bytes` : "Choose a file, or drop one anywhere"}
      </strong>
      <span class="hint">One id on each line, or CSV. It is read here, and not uploaded.</span>
    </FileChoice>
  );
}

interface FormatProps {
  ids: OwnIds<Blob | string>;
  onFormat: (format: FileFormat) => void;
  notes: FileNotes | undefined;
  failure: Failure | undefined;
}

/** How the user's ids are read. Where the core has guessed, this shows the guess, and it can be changed. */
export function FormatFields({ ids, onFormat, notes, failure }: FormatProps): JSX.Element {
  const { format } = ids;
  const column = format.format === "lines" ? "lines" : format.column;
  // Ids that were read with no column chosen have only one, so they need no second thread.
  const { result: columns = [] } = useJob("columns", column !== undefined || failure ? ids.contents : undefined);
  const header = format.header ?? (notes && !failure ? notes.header !== null : undefined);
  const columnOptions = [
    [undefined, columns.length > 1 ? "Choose a column" : "The only one"] as const,
    ...columns.map((cell, index) => [index + 1, `${index + 1}: ${clip(cell, 40)}`] as const),
    ["lines", "Each whole line is an id"] as const,
  ];
  const headerOptions = [
    ...(header === undefined ? [[undefined, "Choose"] as const] : []),
    [true, "Is a header"] as const,
    [false, "Holds an id"] as const,
  ];
  function chooseColumn(column: string | number | undefined): void {
    if (column === "lines") return onFormat({ format: "lines" });
    onFormat({ format: column === undefined ? undefined : "csv", column, header: format.header });
  }
  return (
    <div class="fields">
      <Select label="Column of ids" value={column} options={columnOptions} onChoose={chooseColumn} />
      {column !== "lines" && (
        <Select
          label="The first row"
          value={header}
          options={headerOptions}
          onChoose={(header) => onFormat({ ...format, header })}
        />
      )}
    </div>
  );
}
