import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { shareLink, type Scenario } from "./share.js";
import { ThemeContext, useThemeChoice } from "./theme.js";
import { useTopology } from "./topology.js";
import { Growth } from "./views/growth.js";
import { Header } from "./views/header.js";
import { Lookup } from "./views/lookup.js";
import { Spread } from "./views/spread.js";
import { TopologyCard } from "./views/topology-card.js";

/** The whole page. It holds the state that a share link carries. */
export function App({ opening }: { opening: Scenario }): JSX.Element {
  const [theme, toggleTheme] = useThemeChoice();
  const [text, setText] = useState(opening.topology);
  const [next, setNext] = useState(opening.next);
  const [generated, setGenerated] = useState(opening.generated);
  const { validation, topology } = useTopology(text);
  return (
    <ThemeContext.Provider value={theme}>
      <Header onTheme={toggleTheme} makeLink={() => shareLink({ topology: text, next, generated })} />
      <main>
        <div class="stack">
          <TopologyCard text={text} onText={setText} validation={validation} topology={topology} />
          {topology && <Lookup topology={topology} />}
        </div>
        {topology && <Spread topology={topology} generated={generated} onGenerated={setGenerated} />}
        {topology && <Growth topology={topology} next={next} onNext={setNext} />}
      </main>
    </ThemeContext.Provider>
  );
}
