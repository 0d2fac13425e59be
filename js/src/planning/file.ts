import { CoreFile, type CoreTally } from "../../generated/shardwise.js";
import { asBytes } from "../bytes.js";
import { exchange, MAX_ID_BYTES } from "../core.js";
import { throwing, wholeNumber } from "./support.js";

/** How a file holds its ids. With nothing given it has one on each line, and is refused if it is plainly CSV. */
export interface FileFormat {
  /** The CSV column of ids: its header, or its number from 1. */
  readonly column?: string | number | undefined;
  /** Whether a column given by number has a header, if the file leaves that unclear. */
  readonly header?: boolean | undefined;
  /** `lines` takes each whole line as an id. `csv` needs no `column` if there is only one. */
  readonly format?: "lines" | "csv" | undefined;
}

/** The ids in a file. */
export interface FileIds extends FileFormat {
  /** Its contents: text, UTF-8, or UTF-16 with a byte order mark. */
  readonly contents: string | Uint8Array | ArrayBuffer;
}

/** What was in a file besides ids. */
export interface FileNotes {
  /** The cell that was read as the column's header. */
  readonly header: string | null;
  /** How many rows were left out for having no id. */
  readonly rows_without_id: number;
}

/** Thrown for a file whose ids cannot be read. */
export class IdFileError extends Error {
  override readonly name = "IdFileError";
  readonly code: "column_needed" | "no_such_column" | "unclear_header" | "bad_file";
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
/** No UTF-8 text has either byte, so the first half of a byte order mark is enough. */
const UTF16: Partial<Record<number, string>> = { 0xff: "utf-16le", 0xfe: "utf-16be" };

/** Feeds a tally from a file that arrives in chunks. @internal */
export class FileReading {
  readonly #tally: CoreTally;
  readonly #file: CoreFile;
  #isStarted = false;
  #utf16: TextDecoder | undefined;
  /** The first half of a character that the next chunk of text ends. */
  #halfCharacter = "";

  constructor(tally: CoreTally, { column, header, format }: FileFormat) {
    const hasColumn = column !== undefined || header !== undefined;
    if (format !== undefined && format !== "csv" && (format !== "lines" || hasColumn)) {
      throw new TypeError('format must be "csv", or "lines" with no column or header');
    }
    const isCsv = format === undefined ? hasColumn || undefined : format === "csv";
    const name = typeof column === "string" ? column : undefined;
    const number = typeof column === "string" || column === undefined ? undefined : wholeNumber("column", column, 1);
    this.#tally = tally;
    this.#file = new CoreFile(isCsv, name, number, header);
  }

  push(chunk: FileIds["contents"]): void {
    const given = typeof chunk === "string" ? this.#encode(chunk) : asBytes(chunk);
    if (!given) throw new TypeError("a file's contents must be a string, a Uint8Array or an ArrayBuffer");
    if (!this.#isStarted && given.length > 0) {
      const encoding = UTF16[given[0]!];
      this.#utf16 = encoding ? new TextDecoder(encoding, { fatal: true }) : undefined;
      this.#isStarted = true;
    }
    const bytes = this.#utf16 ? encoder.encode(this.#decode(given)) : given;
    for (let start = 0; start < bytes.length; start += MAX_ID_BYTES) {
      const part = bytes.subarray(start, start + MAX_ID_BYTES);
      exchange().bytes.set(part);
      throwing(toError, () => this.#file.push(this.#tally, part.length));
    }
  }

  finish(): FileNotes {
    this.#decode();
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

  /** With no bytes, checks that the text did not end within a character. */
  #decode(bytes?: Uint8Array): string | undefined {
    try {
      return this.#utf16?.decode(bytes, { stream: bytes !== undefined });
    } catch {
      throw new IdFileError({ message: "the file is neither UTF-8 nor UTF-16 text", code: "bad_file", columns: [] });
    }
  }
}
