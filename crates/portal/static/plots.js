// Draws a cluster's load and wait, from the data that is embedded in the page.

import { load } from "./portal.js";

const HEIGHT = 190;

await load("/assets/uplot/dist/uPlot.iife.min.js");
const uPlot = Reflect.get(window, "uPlot");

/** @type {(name: string) => () => string} */
const colour = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/**
 * @param {"load" | "wait"} name
 * @param {[object, object]} series
 * @param {object[]} moreAxes
 */
function draw(name, series, moreAxes) {
  const figure = document.getElementById(name);
  if (!figure) return;
  const data = () => {
    const columns = JSON.parse(document.getElementById("trend")?.dataset.columns ?? "");
    return [columns.times, ...columns[name]];
  };
  const axis = { stroke: colour("muted"), grid: { stroke: colour("line"), width: 1 }, ticks: { show: false } };
  /** @type {{range: (plot: unknown, min: number, max: number?) => number[]}} */
  const fromZero = { range: (_plot, _min, max) => [0, Math.max(max ?? 0, 1) * 1.05] };
  const steps = { paths: uPlot.paths.stepped({ align: 1 }), points: { show: false }, width: 2 };
  const options = {
    width: figure.clientWidth,
    height: HEIGHT,
    scales: { y: fromZero, jobs: fromZero },
    axes: [{ ...axis, space: 80 }, axis, ...moreAxes.map((more) => ({ ...axis, ...more }))],
    series: [{}, ...series.map((own) => ({ ...steps, ...own }))],
  };
  const plot = new uPlot(options, data(), figure);
  let isZoomed = false;
  plot.hooks.setSelect = [() => (isZoomed = true)];
  figure.addEventListener("dblclick", () => (isZoomed = false));
  document.addEventListener("refreshed", () => plot.setData(data(), !isZoomed));
  new ResizeObserver(() => plot.setSize({ width: figure.clientWidth, height: HEIGHT })).observe(figure);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw(false, true));
}

const main = { stroke: colour("load"), fill: () => `${colour("load")()}30` };
const other = { stroke: colour("edge"), dash: [5, 4] };
draw("load", [{ ...main, label: "In use" }, { ...other, label: "Up" }], []);
draw(
  "wait",
  [{ ...main, label: "Mean minutes" }, { ...other, label: "Jobs waiting, on the right", scale: "jobs" }],
  [{ scale: "jobs", side: 1, grid: { show: false } }],
);
