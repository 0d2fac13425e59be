// Files that the user chooses or drops. What a file holds decides where it goes, not where it lands.
import { useLayoutEffect, useState } from "preact/hooks";
import { clip } from "./format.js";
import { looksLikeTopology } from "./topology.js";
import type { Workspace } from "./work.js";

/** The core's limit. */
const MAX_TOPOLOGY_BYTES = 4 << 20;

/** Unlike `Blob.text`, this follows a byte order mark, so it reads the UTF-16 that PowerShell writes. */
function textOf(blob: Blob): Promise<string | undefined> {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onloadend = () => resolve((reader.result as string | null) ?? undefined);
    reader.readAsText(blob);
  });
}

export interface Files {
  /** Opens a topology as today's, and anything else as ids. */
  readonly open: (file: File) => void;
  readonly openTopology: (file: File) => void;
  /** Why the last file could not be opened as a topology. */
  readonly fault: string | undefined;
}

/** Takes files dropped anywhere on the page. A topology dropped on Growth's editor becomes the draft. */
export function useFiles({ work, update, topology }: Workspace): Files {
  const [fault, setFault] = useState<{ cause: string; topology: string } | undefined>(undefined);

  async function openTopology(file: File, isDraft = false): Promise<void> {
    const text = file.size > MAX_TOPOLOGY_BYTES ? undefined : await textOf(file);
    if (text === undefined || text.includes("\ufffd") || text.includes("\0")) {
      const cause = `${clip(file.name, 60)} was not opened: a topology is UTF-8 or UTF-16 text of at most 4 MiB.`;
      return setFault({ cause, topology: work.topology });
    }
    setFault(undefined);
    update(isDraft ? { draft: { text, basis: topology!.file } } : { topology: text });
  }

  async function open(file: File, isDraft = false): Promise<void> {
    if (looksLikeTopology((await textOf(file.slice(0, 65_536))) ?? "")) return openTopology(file, isDraft);
    // The same file, once it has been mended, keeps its column.
    const column = work.opened?.contents.name === file.name ? work.opened.format.column : undefined;
    const format = { column, format: /\.[ct]sv$/i.test(file.name) ? "csv" : undefined } as const;
    update({ source: "file", opened: { contents: file, format } });
  }

  useLayoutEffect(() => {
    function accept(event: DragEvent): void {
      if (!event.dataTransfer?.types.includes("Files")) return;
      // Neither the browser nor an editor gets to open the file in its own way.
      event.preventDefault();
      event.stopPropagation();
      const isDraft = event.target instanceof Element && event.target.closest(".draft") !== null;
      if (event.type === "drop") for (const file of event.dataTransfer.files) void open(file, isDraft);
    }
    const listening = new AbortController();
    const options = { capture: true, signal: listening.signal };
    for (const type of ["dragover", "drop"] as const) addEventListener(type, accept, options);
    return () => listening.abort();
  });

  return {
    open: (file) => void open(file),
    openTopology: (file) => void openTopology(file),
    fault: fault?.topology === work.topology ? fault.cause : undefined,
  };
}
