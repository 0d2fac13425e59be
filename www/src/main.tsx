import { render } from "preact";
import { App } from "./app.js";
import { currentFragment } from "./page-copy.js";

const root = document.getElementById("app")!;
// Opening another share link changes only the fragment, which loads no page. The key makes the app start afresh.
const start = (): void => render(<App key={currentFragment()} fragment={currentFragment()} />, root);
addEventListener("hashchange", start);
start();
