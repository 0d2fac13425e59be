import { createContext } from "preact";
import { useEffect, useState } from "preact/hooks";

export type Theme = "light" | "dark";

export const ThemeContext = createContext<Theme>("light");

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = (): Theme => (prefersDark.matches ? "dark" : "light");

/** The chosen theme, or else the system's. */
export function useTheme(chosen: Theme | undefined): Theme {
  const [system, setSystem] = useState(systemTheme);
  useEffect(() => {
    const follow = (): void => setSystem(systemTheme());
    prefersDark.addEventListener("change", follow);
    return () => prefersDark.removeEventListener("change", follow);
  }, []);
  // Set before the charts draw, since they read their colours from the style sheet.
  return (document.documentElement.dataset.theme = chosen ?? system);
}

/** The value of one of the style sheet's variables, for a canvas. */
export const token = (name: string): string =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
