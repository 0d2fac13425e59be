// How each of the core's results is drawn.
import type { ChartConfiguration, ChartOptions, Plugin } from "chart.js";
import type { SankeyDataPoint, SankeyScriptableContext } from "chartjs-chart-sankey";
import type { Distribution, Movement, SweepPoint } from "shardwise/planning";
import { brief, briefPercent, finePercent, labelsOf, ratio, VERDICTS, whole } from "../format.js";
import { token } from "../theme.js";

function barScales(
  label: (index: number) => string,
  tick: (value: number) => string,
  most: number,
): ChartOptions<"bar">["scales"] {
  return {
    x: {
      grid: { display: false },
      border: { color: token("line") },
      ticks: { maxRotation: 0, autoSkipPadding: 12, callback: (value) => label(Number(value)) },
    },
    y: {
      beginAtZero: true,
      suggestedMax: most,
      grid: { color: token("grid"), drawTicks: false },
      border: { display: false },
      ticks: { maxTicksLimit: 5, padding: 8, callback: (value) => tick(Number(value)) },
    },
  };
}

/** A dashed level across each bar's band, which joins into one line where the shards have equal shares. */
const levels = (values: readonly number[]): Plugin<"bar"> => ({
  id: "levels",
  afterDatasetsDraw({ ctx, chartArea: { left, width }, scales }) {
    ctx.save();
    Object.assign(ctx, { strokeStyle: token("text"), lineWidth: 1.5 }).setLineDash([5, 4]);
    ctx.beginPath();
    values.forEach((value, index) => {
      for (const edge of [index, index + 1])
        ctx.lineTo(left + (width * edge) / values.length, scales.y!.getPixelForValue(value));
    });
    ctx.stroke();
    ctx.restore();
  },
});

/** A bar for each shard, under its expected level. */
export function distributionChart({ shards, total, verdict }: Distribution): ChartConfiguration<"bar"> {
  const expected = shards.map((shard) => shard.expected_share * total);
  const describe = (index: number): string[] => [
    `${whole(shards[index]!.count)} ids, ${finePercent(shards[index]!.share)}`,
    `${whole(expected[index]!)} expected`,
  ];
  const data = shards.map(({ count }) => count);
  const names = shards.map(({ name }) => name);
  const labels = labelsOf(names);
  return {
    type: "bar",
    data: {
      labels: names,
      datasets: [{ data, backgroundColor: token(verdict), borderRadius: 4, maxBarThickness: 96 }],
    },
    options: {
      scales: barScales((index) => labels[index]!, brief, 1.05 * Math.max(...expected)),
      interaction: { mode: "index", intersect: false },
      plugins: { tooltip: { callbacks: { label: ({ dataIndex }) => describe(dataIndex) } } },
    },
    plugins: [levels(expected)],
  };
}

/** For each shard count, how far the fullest shard is above the mean. */
export function sweepChart(points: readonly SweepPoint[]): ChartConfiguration<"bar"> {
  const data = points.map((point) => point.fullest_over_mean - 1);
  const colors = Object.fromEntries(Object.keys(VERDICTS).map((verdict) => [verdict, token(verdict)]));
  const describe = ({ verdict, fullest_over_mean: fullest }: SweepPoint): string =>
    `${VERDICTS[verdict]}: the fullest holds ${ratio(fullest)} times the mean`;
  return {
    type: "bar",
    data: {
      labels: points.map(({ shards }) => `${shards} shards`),
      datasets: [
        {
          data,
          backgroundColor: points.map(({ verdict }) => colors[verdict]),
          borderRadius: 2,
          minBarLength: 3,
          categoryPercentage: 0.9,
        },
      ],
    },
    options: {
      scales: barScales((index) => String(points[index]!.shards), briefPercent, 0.05),
      interaction: { mode: "index", intersect: false },
      plugins: { tooltip: { callbacks: { label: ({ dataIndex }) => describe(points[dataIndex]!) } } },
    },
  };
}

/** Bands from each shard today, on the left, to each shard afterwards. */
export function flowChart({ shards, transfers }: Movement): ChartConfiguration<"sankey"> {
  // Nodes go by side and position, so that no name can be mistaken for a key of the library's own objects.
  const names = shards.map(({ name }) => name);
  const positions = new Map(names.map((name, position) => [name, position]));
  const nodes = labelsOf(names).flatMap((label, position) =>
    ["from", "to"].map((side) => ({ key: side + position, label, position })),
  );
  const longLabels = labelsOf(names, 40);
  const named = (name: string): string => longLabels[positions.get(name)!]!;
  const data = transfers.map(({ from, to, share }) => ({
    from: `from${positions.get(from)}`,
    to: `to${positions.get(to)}`,
    flow: share,
  }));
  const stays = ({ from, to }: SankeyDataPoint): boolean => from.slice("from".length) === to.slice("to".length);
  const [stayColor, moveColor] = [token("stays-band"), token("moves-band")];
  const flowColor = ({ raw }: SankeyScriptableContext): string => (raw && stays(raw) ? stayColor : moveColor);
  function describe(index: number): string {
    const { from, to, share } = transfers[index]!;
    return `${finePercent(share)} ${from === to ? `stay on ${named(from)}` : `move from ${named(from)} to ${named(to)}`}`;
  }
  const dataset = {
    data,
    labels: Object.fromEntries(nodes.map(({ key, label }) => [key, label])),
    priority: Object.fromEntries(nodes.map(({ key, position }) => [key, position])),
    colorFrom: token("node"),
    colorTo: token("node"),
    flowColor,
    hoverFlowColor: token("moves"),
    color: token("text"),
    nodeLabels: { display: shards.length <= 14, backgroundColor: token("sunken"), borderRadius: 4, padding: 2 },
    borderWidth: 0,
    nodeWidth: 8,
    nodePadding: Math.min(10, 60 / shards.length),
  };
  return {
    type: "sankey",
    data: { datasets: [dataset] },
    options: {
      plugins: { tooltip: { callbacks: { title: () => "", label: ({ dataIndex }) => describe(dataIndex) } } },
    },
  };
}
