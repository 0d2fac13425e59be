import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import type { Extension } from "@codemirror/state";
import { EditorView, keymap, lineNumbers } from "@codemirror/view";
import type { JSX, RefObject } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

const look = EditorView.theme({
  "&": { maxHeight: "var(--box-height)", fontSize: "var(--code-size)", color: "var(--text)" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { fontFamily: "var(--mono)", lineHeight: "1.7", overflow: "auto" },
  ".cm-content": { padding: "8px 0", minHeight: "6rem" },
  "&.cm-editor .cm-content": { caretColor: "var(--text)" },
  "&.cm-editor .cm-gutters": { background: "var(--sunken)", color: "var(--muted)", border: "none" },
});

interface Props {
  label: string;
  text: string;
  /** `isNew` says that nothing of the text before is left. */
  onText: (text: string, isNew: boolean) => void;
  extensions?: Extension;
  viewRef?: RefObject<EditorView | null>;
}

/** Numbered lines of text. It draws only those in view, so unlike a text area it is quick at any length. Tab leaves it. */
export function TextBox({ label, text, onText, extensions = [], viewRef }: Props): JSX.Element {
  const host = useRef<HTMLDivElement>(null);
  const ownRef = useRef<EditorView>(null);
  const view = viewRef ?? ownRef;
  const shown = useRef({ text, onText });
  shown.current.onText = onText;

  useLayoutEffect(() => {
    // In a shadow root the editor's styles are constructed sheets, so the policy need not allow inline ones.
    const root = host.current!.attachShadow({ mode: "open" });
    const report = EditorView.updateListener.of(({ docChanged, changes, state, transactions }) => {
      if (!docChanged || transactions.some((it) => it.isUserEvent("given"))) return;
      let isNew = true;
      changes.iterGaps(() => (isNew = false));
      shown.current.text = state.doc.toString();
      shown.current.onText(shown.current.text, isNew);
    });
    const editing = [lineNumbers(), history(), keymap.of([...defaultKeymap, ...historyKeymap])];
    const all = [editing, look, extensions, report, EditorView.contentAttributes.of({ "aria-label": label })];
    view.current = new EditorView({ doc: text, extensions: all, root, parent: root });
    return () => view.current!.destroy();
  }, []);

  useLayoutEffect(() => {
    if (shown.current.text === text) return;
    shown.current.text = text;
    view.current!.dispatch({
      changes: { from: 0, to: view.current!.state.doc.length, insert: text },
      userEvent: "given",
    });
  });

  return <div class="editor" ref={host} />;
}
