import type { JSX } from "preact";
import { useRef, useState } from "preact/hooks";
import { download } from "../download.js";
import { pageCopy } from "../page-copy.js";
import { fragmentOf, type Scenario } from "../scenario.js";
import { isLoopback } from "../shards.js";
import { Note } from "../widgets/layout.js";

/** The address of a file would open nowhere else, and would name the user's folders. */
const IS_SERVED = location.protocol.startsWith("http");

/** The button and dialog that give the scenario as a link or as a file. */
export function Share({ scenario }: { scenario: Scenario | undefined }): JSX.Element {
  const dialog = useRef<HTMLDialogElement>(null);
  const [fragment, setFragment] = useState<string | undefined>(undefined);
  const [isCopied, setCopied] = useState(false);
  const linkTo = (fragment: string): string => location.origin + location.pathname + fragment;

  function share(): void {
    const made = scenario && fragmentOf(scenario);
    setFragment(made);
    setCopied(false);
    dialog.current!.showModal();
    if (!made || !IS_SERVED) return;
    // Where the browser refuses, or has no clipboard as over plain HTTP, the link is there to copy by hand.
    navigator.clipboard?.writeText(linkTo(made)).then(
      () => setCopied(true),
      () => setCopied(false),
    );
  }

  return (
    <>
      <button type="button" class="primary" onClick={share}>
        Share
      </button>
      <dialog ref={dialog} aria-labelledby="share-title">
        <div class="card">
          <h2 id="share-title">Share</h2>
          {!fragment && (
            <Note tone="error">
              Mend the problems under Topology and Growth first: in invalid text a password could be anywhere.
            </Note>
          )}
          {fragment && IS_SERVED && (
            <input aria-label="Link" readOnly value={linkTo(fragment)} onFocus={(it) => it.currentTarget.select()} />
          )}
          {fragment && (!IS_SERVED || isLoopback(location.host)) && (
            <Note tone="plain">
              This page is on your own computer, so a link to it opens on no other. Send the file, which is this page
              with your work in it.
            </Note>
          )}
          {fragment && (
            <p class="hint" role="status">
              {isCopied && <strong>The link is copied. </strong>}
              It holds the shards with their addresses, and the generator’s settings. It holds no user name or password,
              and none of your ids.
            </p>
          )}
          <div class="actions">
            {fragment && (
              <button type="button" onClick={() => download("shardwise.html", "text/html", pageCopy(fragment))}>
                Save as a file
              </button>
            )}
            <button type="button" onClick={() => dialog.current!.close()}>
              Close
            </button>
          </div>
        </div>
      </dialog>
    </>
  );
}
