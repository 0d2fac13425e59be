import compact from "json-stringify-pretty-compact";
import type { Verdict } from "shardwise/planning";

const numberFormat = (options: Intl.NumberFormatOptions): ((value: number) => string) => {
  const formatter = new Intl.NumberFormat("en", options);
  return (value) => formatter.format(value);
};

export const whole = numberFormat({ maximumFractionDigits: 0 });
export const brief = numberFormat({ notation: "compact", maximumSignificantDigits: 3 });
export const ratio = numberFormat({ minimumFractionDigits: 3, maximumFractionDigits: 3 });
export const percent = numberFormat({ style: "percent", minimumFractionDigits: 1, maximumFractionDigits: 1 });
export const finePercent = numberFormat({ style: "percent", minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const briefPercent = numberFormat({ style: "percent", maximumSignificantDigits: 3 });

export const plural = (count: number, noun: string): string => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Cuts text that would crowd a chart or a sentence. */
export const clip = (text: string, length = 16): string =>
  [...text].length > length ? `${[...text].slice(0, length - 1).join("")}…` : text;

/** JSON with each shard on a line, where it fits. */
export const jsonText = (value: unknown): string => compact(value, { maxLength: 84 });

export const VERDICTS: Record<Verdict, string> = {
  even: "Even",
  slightly_skewed: "Nearly even",
  skewed: "Skewed",
  too_few: "Too few ids",
};
