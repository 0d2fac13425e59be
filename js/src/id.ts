import { core, exchange, MAX_ID_BYTES } from "./core.js";

/** Text is hashed exactly as given. A safe integer or a BigInt stands for its decimal text. */
export type Id = string | number | bigint;

/** Past this length, a call to the encoder costs less than a loop. */
const SHORT_ID = 48;
const encoder = new TextEncoder();

/**
 * The BKDR hash of an id, as Java computes it.
 * @throws TypeError if the value is no {@link Id}, and RangeError if it is longer than 64 KiB of UTF-8.
 */
export function hash(id: Id): number {
  return checked(core.hash_input(send(idText(id))) | 0);
}

/** @internal */
export function idText(id: unknown): string {
  return typeof id === "string" ? id : integerText(id);
}

function integerText(id: unknown): string {
  if (typeof id === "bigint" || Number.isSafeInteger(id)) return String(id);
  if (typeof id === "number") {
    throw new TypeError(`the id ${id} is not a safe integer, so its digits are in doubt; pass a string or a BigInt`);
  }
  throw new TypeError(`an id must be a string, a safe integer or a BigInt, not ${id === null ? "null" : typeof id}`);
}

/** Writes an id to the core's input, and gives the length to pass with it. @internal */
export function send(id: string): number {
  const { length } = id;
  if (length > SHORT_ID) return sendLong(id);
  // Four characters a store, on the guess that all are ASCII.
  const { words } = exchange();
  let seen = 0;
  let i = 0;
  for (; i + 4 <= length; i += 4) {
    const a = id.charCodeAt(i), b = id.charCodeAt(i + 1), c = id.charCodeAt(i + 2), d = id.charCodeAt(i + 3);
    seen |= a | b | c | d;
    words[i >> 2] = a | (b << 8) | (c << 16) | (d << 24);
  }
  let rest = 0;
  for (let last = length - 1; last >= i; last--) {
    const unit = id.charCodeAt(last);
    seen |= unit;
    rest = (rest << 8) | unit;
  }
  words[i >> 2] = rest;
  return seen < 0x80 ? length : sendUnits(id);
}

function sendLong(id: string): number {
  if (id.length > MAX_ID_BYTES) throw tooLong();
  const { read, written } = encoder.encodeInto(id, exchange().bytes);
  return read === id.length && written === read ? written : sendUnits(id);
}

/** UTF-8 would turn a lone surrogate into U+FFFD, so all but ASCII crosses as UTF-16. */
function sendUnits(id: string): number {
  const { units } = exchange();
  for (let i = 0; i < id.length; i++) units[i] = id.charCodeAt(i);
  return -id.length;
}

/** The core gives a negative hash for an id that is too long. @internal */
export function checked(hash: number): number {
  if (hash < 0) throw tooLong();
  return hash;
}

function tooLong(): RangeError {
  return new RangeError(`the id is longer than the limit of ${MAX_ID_BYTES} bytes`);
}
