import { BarController, BarElement, CategoryScale, Chart, LinearScale, Tooltip } from "chart.js";
import type { ChartConfiguration, ChartType } from "chart.js";
import { Flow, SankeyController } from "chartjs-chart-sankey";
import type { JSX } from "preact";
import { useContext, useLayoutEffect, useRef } from "preact/hooks";
import { ThemeContext, token } from "../theme.js";

Chart.register(BarController, BarElement, CategoryScale, Flow, LinearScale, SankeyController, Tooltip);
Chart.defaults.animation = false;
Chart.defaults.maintainAspectRatio = false;
Chart.defaults.plugins.tooltip.displayColors = false;

interface Props<Data, Type extends ChartType> {
  /** What it shows, for those who cannot see it. */
  label: string;
  class: string;
  data: Data;
  configure: (data: Data) => ChartConfiguration<Type>;
}

/** A chart, drawn again when its data or the theme changes. */
export function Plot<Data, Type extends ChartType>({
  label,
  data,
  configure,
  ...rest
}: Props<Data, Type>): JSX.Element {
  const canvas = useRef<HTMLCanvasElement>(null);
  const theme = useContext(ThemeContext);
  useLayoutEffect(() => {
    Chart.defaults.color = token("muted");
    Chart.defaults.font.family = token("sans");
    const chart = new Chart(canvas.current!, configure(data));
    return () => chart.destroy();
  }, [data, theme]);
  return (
    <div class={`plot ${rest.class}`}>
      <canvas ref={canvas} role="img" aria-label={label} />
    </div>
  );
}

/** The key to a chart's colours. Each entry is a class of the style sheet, and its meaning. */
export function Legend({ entries }: { entries: readonly (readonly [string, string])[] }): JSX.Element {
  return (
    <ul class="legend">
      {entries.map(([swatch, text]) => (
        <li class={swatch}>{text}</li>
      ))}
    </ul>
  );
}
