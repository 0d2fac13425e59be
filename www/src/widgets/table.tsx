import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { downloadCsv } from "../download.js";

/** A heading, and a row's cell under it. A number is shown through `format`, and exported as it is. */
export type Column<Row> =
  | readonly [heading: string, cell: (row: Row) => string]
  | readonly [heading: string, cell: (row: Row) => number, format: (value: number) => string];

interface Props<Row> {
  title: string;
  /** The name of the CSV file. */
  file: string;
  rows: readonly Row[];
  columns: readonly Column<Row>[];
}

/** The figures behind a chart, folded away until they are asked for. */
export function DataTable<Row>({ title, file, rows, columns }: Props<Row>): JSX.Element {
  const [isOpen, setOpen] = useState(false);
  const save = (): void =>
    downloadCsv(file, [
      columns.map(([heading]) => heading),
      ...rows.map((row) => columns.map(([, cell]) => cell(row))),
    ]);
  const align = (column: Column<Row>): string => (column.length === 3 ? "number" : "");
  return (
    <div class="data">
      <details onToggle={(event) => setOpen(event.currentTarget.open)}>
        <summary>{title}</summary>
        {isOpen && (
          <div class="scroller" tabIndex={0} role="group" aria-label={title}>
            <table aria-label={title}>
              <thead>
                <tr>
                  {columns.map((column) => (
                    <th scope="col" class={align(column)}>
                      {column[0]}
                    </th>
                  ))}
                </tr>
              </thead>
              <tbody>
                {rows.map((row) => (
                  <tr>
                    {columns.map((column) => (
                      <td class={align(column)}>{column.length === 3 ? column[2](column[1](row)) : column[1](row)}</td>
                    ))}
                  </tr>
                ))}
              </tbody>
            </table>
          </div>
        )}
      </details>
      <button type="button" class="link" aria-label={`Export CSV: ${title}`} onClick={save}>
        Export CSV
      </button>
    </div>
  );
}
