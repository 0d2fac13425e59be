import Papa from "papaparse";

/** Saves text as a file. */
export function download(name: string, type: string, text: string): void {
  const href = URL.createObjectURL(new Blob([text], { type }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Spreadsheets pass over white space before a formula, and some take the full-width signs too. */
const FORMULA = /^\s*[=+\-@＝＋－＠]/;

/** Saves rows as CSV in which text stays text. The byte order mark tells Excel that it is UTF-8. */
export function downloadCsv(name: string, rows: (string | number)[][]): void {
  const csv = Papa.unparse(rows, { escapeFormulae: FORMULA, quotes: (cell) => typeof cell === "string" });
  download(name, "text/csv", `\ufeff${csv}\r\n`);
}
