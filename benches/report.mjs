// Reads the benchmarks' JSON lines on stdin and prints one Markdown table. Other lines are passed over.
import { text } from "node:stream/consumers";

/**
 * @typedef {object} Comparison
 * @property {string} feature
 * @property {string} interface
 * @property {string} input
 * @property {string} unit
 * @property {number[]} ours One figure for each round.
 * @property {string} [peer]
 * @property {number[]} [theirs] The peer's rate in the same rounds.
 * @property {number} [target] The least ratio of ours to theirs.
 * @property {number} [limit] With no peer, the most that ours may be.
 */

/** @type {(values: number[]) => number} */
function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

const figure = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
/** @type {(ratio: number) => string} */
const times = (ratio) => ratio.toFixed(ratio < 10 ? 2 : 1);
/** @type {(goal: string, met: boolean) => string} */
const verdict = (goal, met) => (met ? goal : `${goal} **missed**`);

/** @type {(comparison: Comparison) => string[]} */
function cells({ feature, interface: through, input, unit, ours, peer, theirs, target, limit }) {
  const start = [feature, through, input, `${figure(median(ours))} ${unit}`];
  if (!theirs) {
    return [...start, "", "", "", limit === undefined ? "" : verdict(`≤ ${limit} ${unit}`, median(ours) <= limit)];
  }
  // Each round's two sides ran together, so their ratio is steadier than the ratio of the medians.
  const ratios = ours.map((rate, round) => rate / theirs[round]);
  const ratio = `${times(median(ratios))}x (${times(Math.min(...ratios))}–${times(Math.max(...ratios))})`;
  const goal = target === undefined ? "" : verdict(`${target}x`, median(ratios) >= target);
  return [...start, peer ?? "", `${figure(median(theirs))} ${unit}`, ratio, goal];
}

const lines = (await text(process.stdin)).split("\n").filter((line) => line.startsWith("{"));
const header = ["Feature", "Interface", "Input", "shardwise", "Peer", "Peer's figure", "Ratio (min–max)", "Target"];
const rows = [header, header.map(() => "---"), ...lines.map((line) => cells(JSON.parse(line)))];
for (const row of rows) console.log(`| ${row.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`);
