import { json } from "@codemirror/lang-json";
import { bracketMatching, HighlightStyle, indentOnInput, syntaxHighlighting } from "@codemirror/language";
import { setDiagnostics } from "@codemirror/lint";
import { Text } from "@codemirror/state";
import { EditorView } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import { findNodeAtLocation, findNodeAtOffset, parseTree, type Node } from "jsonc-parser";
import type { JSX } from "preact";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import type { Position, Problem } from "shardwise/planning";
import { plural } from "../format.js";
import { TextBox } from "./text-box.js";

const LISTED = 5;

const jsonEditing = [
  json(),
  indentOnInput(),
  bracketMatching(),
  EditorView.lineWrapping,
  EditorView.theme({
    ".cm-lintRange-error": { backgroundColor: "color-mix(in srgb, var(--skewed) 22%, transparent)" },
    "&.cm-editor .cm-tooltip": { background: "var(--card)", border: "1px solid var(--line)", borderRadius: "6px" },
  }),
  syntaxHighlighting(
    HighlightStyle.define([
      { tag: tags.propertyName, color: "var(--code-name)" },
      { tag: tags.string, color: "var(--code-text)" },
      { tag: [tags.number, tags.bool, tags.null], color: "var(--code-value)" },
    ]),
  ),
];

/** A problem, and the text that it is about. */
interface Mark {
  readonly from: number;
  readonly to: number;
  readonly line: number;
  readonly message: string;
}

/** The core counts characters, and the editor UTF-16 units. */
function offset(doc: Text, { line, column }: Position): number {
  const { from, text } = doc.line(Math.min(line, doc.lines));
  return from + [...text].slice(0, column - 1).join("").length;
}

/** The parser runs out of stack on nesting that the core reads without harm. */
function treeOf(doc: Text): Node | undefined {
  try {
    return parseTree(doc.toString());
  } catch {
    return undefined;
  }
}

/** The value at a path such as `$.shards[1].primary`, or else the nearest one around it. */
function nodeAt(root: Node, path: string): Node {
  const steps = [...path.matchAll(/\.([^.[]+)|\[(\d+)\]/g)].map(([, name, index]) => name ?? Number(index));
  return steps.reduce((node: Node, step) => findNodeAtLocation(node, [step]) ?? node, root);
}

/** A problem in text comes with its line, but a plan's has only its path. */
function marksOf(text: string, problems: readonly Problem[]): Mark[] {
  if (problems.length === 0) return [];
  const doc = Text.of(text.split(/\r\n?|\n/));
  const root = problems.some(({ path }) => path !== "$") ? treeOf(doc) : undefined;
  return problems.map(({ path, cause, fix, line, column = 1, end }) => {
    const start = line === undefined ? undefined : offset(doc, { line, column });
    let node = root && (start === undefined ? nodeAt(root, path) : findNodeAtOffset(root, start));
    if (cause.endsWith("is not a known field") && node?.parent?.type === "property") node = node.parent.children![0];
    const from = node?.offset ?? start ?? 0;
    const to = node ? from + node.length : end ? offset(doc, end) : from;
    return { from, to, line: doc.lineAt(from).number, message: `${cause}; ${fix}` };
  });
}

interface Props {
  label: string;
  text: string;
  onText: (text: string) => void;
  problems: readonly Problem[];
  /** Listed while there is no problem. */
  warnings?: readonly Problem[];
}

/** A JSON editor that marks the core's problems in place, and lists them below. */
export function Editor({ problems, warnings, ...box }: Props): JSX.Element {
  const view = useRef<EditorView>(null);
  const severity = problems.length > 0 ? "error" : "warning";
  const marks = useMemo(
    () => marksOf(box.text, severity === "error" ? problems : (warnings ?? [])),
    [box.text, problems, warnings],
  );
  useLayoutEffect(() => {
    const errors = severity === "error" ? marks.map((mark) => ({ ...mark, severity }) as const) : [];
    view.current!.dispatch(setDiagnostics(view.current!.state, errors));
  }, [marks]);

  function select({ from, to }: Mark): void {
    view.current!.dispatch({ selection: { anchor: to, head: from }, scrollIntoView: true });
    view.current!.focus();
  }

  return (
    <>
      <TextBox {...box} extensions={jsonEditing} viewRef={view} />
      <ul class="problems" aria-label={`Problems in ${box.label}`} aria-live="polite">
        {marks.slice(0, LISTED).map((mark) => (
          <li class={`note ${severity}`}>
            <button type="button" class="link" onClick={() => select(mark)}>
              Line {mark.line}
            </button>
            : {mark.message}
          </li>
        ))}
        {marks.length > LISTED && <li class="hint">and {plural(marks.length - LISTED, "other")}</li>}
      </ul>
    </>
  );
}
