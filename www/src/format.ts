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

/** A short label for each name, no two alike. Long names lose the words that they all begin or end with. */
export function labelsOf(names: readonly string[], length = 16): string[] {
  const long = names.filter((name) => clip(name, length) !== name);
  const words = long.map((name) => [...(name.match(/\p{L}+|\p{N}+|./gsu) ?? [])]);
  const sharesWord = (at: number): boolean =>
    long.length > 1 && words.every((it) => it.length > 1 && it.at(at) === words[0]!.at(at));
  let [before, after] = ["", ""];
  for (; sharesWord(0); before = "…") words.forEach((it) => it.shift());
  for (; sharesWord(-1); after = "…") words.forEach((it) => it.pop());
  const short = new Map(long.map((name, index) => [name, clip(before + words[index]!.join("") + after, length)]));
  const labels = names.map((name) => short.get(name) ?? name);
  if (new Set(labels).size === labels.length) return labels;
  return labels.map((label, index) => `${index + 1}: ${clip(label, length - 4)}`);
}

/** Names for a sentence. */
export const listOf = (names: readonly (string | number)[], most = 5): string =>
  names.slice(0, most).join(", ") + (names.length > most ? ` and ${whole(names.length - most)} more` : "");

/** JSON with each shard on a line, where it fits. */
export const jsonText = (value: unknown): string => compact(value, { maxLength: 84 });

export const VERDICTS: Record<Verdict, string> = {
  even: "Even",
  slightly_skewed: "Nearly even",
  skewed: "Skewed",
  too_few: "Too few ids",
};
