import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import { ThemeContext } from "../theme.js";
import type { Workspace } from "../work.js";
import { Share } from "./share.js";

const ICON = document.querySelector<HTMLLinkElement>("link[rel=icon]")!.href;

/** The page's name, and the controls of the whole page. */
export function Header({ update, startOver, scenario }: Workspace): JSX.Element {
  const other = useContext(ThemeContext) === "dark" ? "light" : "dark";
  return (
    <header>
      <img src={ICON} alt="" width="34" height="34" />
      <div class="title">
        <h1>
          shardwise <span>playground</span>
        </h1>
        <p class="hint">See a change before you make it. Nothing that you enter leaves this tab.</p>
      </div>
      <div class="actions">
        <button type="button" onClick={() => confirm("Discard your work, and start over?") && startOver()}>
          Start over
        </button>
        <button type="button" onClick={() => update({ theme: other })}>
          {other === "light" ? "Light" : "Dark"} theme
        </button>
        <Share scenario={scenario} />
      </div>
    </header>
  );
}
