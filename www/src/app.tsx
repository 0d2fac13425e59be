import type { JSX } from "preact";
import { useFiles } from "./files.js";
import { ThemeContext, useTheme } from "./theme.js";
import { Growth } from "./views/growth.js";
import { Header } from "./views/header.js";
import { Lookup } from "./views/lookup.js";
import { Spread } from "./views/spread.js";
import { TopologyCard } from "./views/topology-card.js";
import { useWorkspace } from "./work.js";

/** The whole page, opened on a share link's fragment. */
export function App({ fragment }: { fragment: string }): JSX.Element {
  const space = useWorkspace(fragment);
  const { work, update, topology, isValid, draft, change } = space;
  const files = useFiles(space);
  return (
    <ThemeContext.Provider value={useTheme(work.theme)}>
      <Header {...space} />
      <main>
        <div class="stack">
          <TopologyCard {...space} onFile={files.openTopology} fileFault={files.fault} />
          {topology && <Lookup topology={topology} isStale={!isValid} id={work.id} onId={(id) => update({ id })} />}
        </div>
        {topology && <Spread {...space} topology={topology} onFile={files.open} />}
        {topology && draft && change && <Growth {...space} {...{ topology, draft, change }} />}
      </main>
    </ThemeContext.Provider>
  );
}
