import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { json } from "@codemirror/lang-json";
import { bracketMatching, HighlightStyle, indentOnInput, syntaxHighlighting } from "@codemirror/language";
import { setDiagnostics, type Diagnostic } from "@codemirror/lint";
import type { Text } from "@codemirror/state";
import { EditorView, keymap, lineNumbers } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import type { JSX } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Position, Problem, Validation } from "shardwise/planning";
import { plural } from "../format.js";

const LISTED = 5;

const look = [
  EditorView.lineWrapping,
  EditorView.theme({
    "&": { maxHeight: "21rem", fontSize: "var(--code-size)", color: "var(--text)" },
    "&.cm-focused": { outline: "none" },
    ".cm-scroller": { fontFamily: "var(--mono)", lineHeight: "1.7" },
    ".cm-content": { padding: "8px 0" },
    "&.cm-editor .cm-content": { caretColor: "var(--text)" },
    "&.cm-editor .cm-gutters": { background: "var(--sunken)", color: "var(--muted)", border: "none" },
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

/** A JSON file takes the place of the text. Any other file is left to the page, which reads it as ids. */
const fileDrop = EditorView.domEventHandlers({
  drop(event, view) {
    const file = event.dataTransfer?.files[0];
    if (file && /\.json$/i.test(file.name)) {
      event.stopPropagation();
      void file.text().then((insert) => view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert } }));
    }
    return file !== undefined;
  },
});

/** The core counts characters, and the editor UTF-16 units. */
function offset(doc: Text, { line, column }: Position): number {
  const { from, text } = doc.line(Math.min(line, doc.lines));
  return from + [...text].slice(0, column - 1).join("").length;
}

function range(doc: Text, { line = 1, column = 1, end }: Problem): { from: number; to: number } {
  return { from: offset(doc, { line, column }), to: offset(doc, end ?? { line, column }) };
}

interface Props extends Pick<Validation, "problems" | "warnings"> {
  label: string;
  text: string;
  onText: (text: string) => void;
}

/** A JSON editor that marks the core's problems in place, and lists them below. Tab leaves it. */
export function Editor({ label, text, onText, problems, warnings }: Props): JSX.Element {
  const host = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView>(null);
  const latest = useRef({ text, onText });
  latest.current = { text, onText };

  useLayoutEffect(() => {
    // In a shadow root the editor's styles are constructed sheets, so the policy need not allow inline ones.
    const root = host.current!.attachShadow({ mode: "open" });
    const report = EditorView.updateListener.of(({ docChanged, state }) => {
      if (docChanged && !state.doc.eq(state.toText(latest.current.text))) latest.current.onText(state.doc.toString());
    });
    const editing = [
      history(),
      keymap.of([...defaultKeymap, ...historyKeymap]),
      json(),
      indentOnInput(),
      bracketMatching(),
      fileDrop,
    ];
    const extensions = [lineNumbers(), editing, look, report, EditorView.contentAttributes.of({ "aria-label": label })];
    view.current = new EditorView({ doc: text, extensions, root, parent: root });
    return () => view.current!.destroy();
  }, []);

  useLayoutEffect(() => {
    const editor = view.current!;
    if (!editor.state.doc.eq(editor.state.toText(text))) {
      editor.dispatch({ changes: { from: 0, to: editor.state.doc.length, insert: text } });
    }
    const mark = (problem: Problem): Diagnostic => {
      return { ...range(editor.state.doc, problem), severity: "error", message: `${problem.cause}; ${problem.fix}` };
    };
    editor.dispatch(setDiagnostics(editor.state, problems.filter(({ line }) => line).map(mark)));
  }, [text, problems]);

  function select(problem: Problem): void {
    const { from, to } = range(view.current!.state.doc, problem);
    view.current!.dispatch({ selection: { anchor: to, head: from }, scrollIntoView: true });
    view.current!.focus();
  }

  const listed = problems.length > 0 ? problems : warnings;
  return (
    <>
      <div class="editor" ref={host} />
      <ul class="problems" aria-label={`Problems in ${label}`} aria-live="polite">
        {listed.slice(0, LISTED).map((problem) => (
          <li class={`note ${problems.length > 0 ? "error" : "warning"}`}>
            {problem.line ? (
              <button type="button" class="link" onClick={() => select(problem)}>
                Line {problem.line}
              </button>
            ) : (
              <code>{problem.path}</code>
            )}
            : {problem.cause}; {problem.fix}
          </li>
        ))}
        {listed.length > LISTED && <li class="hint">and {plural(listed.length - LISTED, "other")}</li>}
      </ul>
    </>
  );
}
