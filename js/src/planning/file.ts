import { CoreFile, type CoreTally } from "../../generated/shardwise.js";
import { asBytes } from "../bytes.js";
import { exchange, MAX_ID_BYTES } from "../core.js";
import { borrow, throwing, wholeNumber } from "./support.js";

/** How a file holds its ids. With nothing given it has one on each line, and is refused if it is plainly CSV. */
export interface FileFormat {
  /** The CSV column of ids: its header, or its number from 1. */
  readonly column?: string | number | undefined;
  /** Whether the first row is a header. This overrides the guess, for lines and for a column given by number. */
  readonly header?: boolean | undefined;
  /** `lines` takes each whole line as an id, whatever it looks like. `csv` needs no `column` if there is only one. */
  readonly format?: "lines" | "csv" | undefined;
}

/** The ids in a file. */
export interface FileIds extends FileFormat {
  /** Its contents: text, UTF-8, or UTF-16 with a byte order mark. */
  readonly contents: string | Uint8Array | ArrayBuffer;
  /** Called with what was in the file besides ids. Without it, the warnings and a guessed header go to `console.warn`. */
  readonly onNotes?: ((notes: FileNotes) => void) | undefined;
}

/** Lines that were left out, or that were hashed although they may not be ids. */
export interface FileWarning {
  readonly code:
    | "no_id"
    | "null"
    | "decoration"
    | "repeated_header"
    | "padded"
    | "wrapped"
    | "formatted_number"
    | "rounded_number"
    | "divided"
    | "stray";
  /** The first of them, from 1. */
  readonly line: number;
  readonly count: number;
  readonly left_out: boolean;
  /** All of this in a sentence, with the way out. */
  readonly message: string;
}

/** What was in a file besides ids. */
export interface FileNotes {
  /** The cell that was read as the column's header. */
  readonly header: string | null;
  /** How many rows were left out for having no id. */
  readonly rows_without_id: number;
  /** Show these to the user. They cover the rows without an id, and the ids with white space around them. */
  readonly warnings: readonly FileWarning[];
}

/** Thrown for a file whose ids cannot be read. */
export class IdFileError extends Error {
  override readonly name = "IdFileError";
  /** `not_plain_ids` is a printed table, JSON, or lines in quotes or other marks, all of which `format: "lines"` takes. */
  readonly code: "column_needed" | "no_such_column" | "unclear_header" | "not_plain_ids" | "bad_file";
  /** For the first two codes, the cells of the first row. */
  readonly columns: readonly string[];

  constructor({ message, code, columns }: Pick<IdFileError, "message" | "code" | "columns">) {
    super(message);
    this.code = code;
    this.columns = columns;
  }
}

const encoder = new TextEncoder();
const toError = (json: string): Error => new IdFileError(JSON.parse(json) as IdFileError);
const loneSurrogate = (): Error => new IdFileError({ message: "the text holds a lone surrogate", code: "bad_file", columns: [] });

/** Feeds a tally from a whole file. @internal */
export function readWhole(tally: CoreTally, ids: FileIds): void {
  const notes = borrow(new FileReading(tally, ids), (file) => (file.push(ids.contents), file.finish()));
  if (ids.onNotes) return ids.onNotes(notes);
  if (notes.header !== null && ids.header === undefined && typeof ids.column !== "string") {
    console.warn(`shardwise: ${JSON.stringify(notes.header)} is read as the header; give header: false if it is an id`);
  }
  for (const { message } of notes.warnings) console.warn(`shardwise: ${message}`);
}

/** Feeds a tally from a file that arrives in chunks. @internal */
export class FileReading {
  readonly #tally: CoreTally;
  readonly #file: CoreFile;
  /** The first half of a character that the next chunk of text ends. */
  #halfCharacter = "";

  constructor(tally: CoreTally, { column, header, format }: FileFormat) {
    const hasColumn = column !== undefined || header !== undefined;
    if (format !== undefined && format !== "csv" && (format !== "lines" || hasColumn)) {
      throw new TypeError('format must be "csv", or "lines" with no column or header');
    }
    const isCsv = format === undefined ? column !== undefined || undefined : format === "csv";
    const name = typeof column === "string" ? column : undefined;
    const number = typeof column === "string" || column === undefined ? undefined : wholeNumber("column", column, 1);
    this.#tally = tally;
    this.#file = new CoreFile(isCsv, name, number, header);
  }

  push(chunk: FileIds["contents"]): void {
    const bytes = typeof chunk === "string" ? this.#encode(chunk) : asBytes(chunk);
    if (!bytes) throw new TypeError("a file's contents must be a string, a Uint8Array or an ArrayBuffer");
    for (let start = 0; start < bytes.length; start += MAX_ID_BYTES) {
      const part = bytes.subarray(start, start + MAX_ID_BYTES);
      exchange().bytes.set(part);
      throwing(toError, () => this.#file.push(this.#tally, part.length));
    }
  }

  finish(): FileNotes {
    if (this.#halfCharacter) throw loneSurrogate();
    return JSON.parse(throwing(toError, () => this.#file.finish(this.#tally))) as FileNotes;
  }

  free(): void {
    this.#file.free();
  }

  /** The encoder would turn a lone surrogate into U+FFFD, and so change an id. */
  #encode(chunk: string): Uint8Array {
    const text = this.#halfCharacter + chunk;
    const end = /[\ud800-\udbff]/.test(text.slice(-1)) ? text.length - 1 : text.length;
    const whole = text.slice(0, end);
    this.#halfCharacter = text.slice(end);
    if (/\p{Surrogate}/u.test(whole)) throw loneSurrogate();
    return encoder.encode(whole);
  }
}
