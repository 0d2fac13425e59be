/** Frees an object in the core's memory once it has been used. @internal */
export function borrow<Held extends { free(): void }, Result>(held: Held, use: (held: Held) => Result): Result {
  try {
    return use(held);
  } finally {
    held.free();
  }
}

/** The core would silently wrap or round any other number. @internal */
export function wholeNumber(name: string, value: number, least: number, most = 2 ** 32 - 1): number {
  if (Number.isInteger(value) && value >= least && value <= most) return value;
  throw new RangeError(`${name} must be a whole number from ${least} to ${most}`);
}

/** The core throws text, which this makes an error of. @internal */
export function throwing<Result>(toError: (text: string) => Error, call: () => Result): Result {
  try {
    return call();
  } catch (thrown) {
    throw typeof thrown === "string" ? toError(thrown) : thrown;
  }
}
