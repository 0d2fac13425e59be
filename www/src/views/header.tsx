import type { JSX } from "preact";
import { useContext, useRef, useState } from "preact/hooks";
import { InvalidTopologyError } from "shardwise/planning";
import { ThemeContext } from "../theme.js";
import { Note } from "../widgets/layout.js";

const ICON = document.querySelector<HTMLLinkElement>("link[rel=icon]")!.href;

/** The page's name, the theme, and the share link. */
export function Header({ onTheme, makeLink }: { onTheme: () => void; makeLink: () => string }): JSX.Element {
  const theme = useContext(ThemeContext);
  const dialog = useRef<HTMLDialogElement>(null);
  const [link, setLink] = useState<string | undefined>(undefined);
  const [isCopied, setCopied] = useState(false);

  async function share(): Promise<void> {
    setCopied(false);
    setLink(undefined);
    dialog.current!.showModal();
    try {
      const made = makeLink();
      setLink(made);
      // Where the browser refuses, or has no clipboard as over plain HTTP, the link is there to copy by hand.
      await navigator.clipboard?.writeText(made).then(
        () => setCopied(true),
        () => setCopied(false),
      );
    } catch (error) {
      if (!(error instanceof InvalidTopologyError)) throw error;
    }
  }

  return (
    <header>
      <img src={ICON} alt="" width="34" height="34" />
      <div class="title">
        <h1>
          shardwise <span>playground</span>
        </h1>
        <p class="hint">See a change before you make it. Nothing that you enter leaves this page.</p>
      </div>
      <div class="actions">
        <button type="button" onClick={onTheme}>
          {theme === "dark" ? "Light" : "Dark"} theme
        </button>
        <button type="button" class="primary" onClick={() => void share()}>
          Share link
        </button>
      </div>
      <dialog ref={dialog} aria-labelledby="share-title">
        <div class="card">
          <h2 id="share-title">Share link</h2>
          {link ? (
            <>
              <input aria-label="Link" readOnly value={link} onFocus={(event) => event.currentTarget.select()} />
              <p class="hint" role="status">
                {isCopied && <strong>Copied. </strong>}
                It holds the shards with their addresses, and the generator’s settings. It holds no user name or
                password, and none of your ids.
              </p>
            </>
          ) : (
            <Note tone="error">
              Mend the problems in the editors first: in invalid text a password could be anywhere.
            </Note>
          )}
          <button type="button" onClick={() => dialog.current!.close()}>
            Close
          </button>
        </div>
      </dialog>
    </header>
  );
}
