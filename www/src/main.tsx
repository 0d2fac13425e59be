import { render } from "preact";
import { App } from "./app.js";
import { readLink } from "./share.js";

const root = document.getElementById("app")!;
// Opening another share link changes only the fragment, which loads no page. The key makes the app start afresh.
const start = (): void => render(<App key={location.hash} opening={readLink(location.hash)} />, root);
addEventListener("hashchange", start);
start();
