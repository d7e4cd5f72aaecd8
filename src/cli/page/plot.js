// Plots the variants that the search for a precision tried. The one that was written is filled.

function plotVariants(svg, { variants, budget, metric }) {
  const [left, right, top, bottom] = [46, 345, 12, 180];
  // A variant that failed outright has no error to plot.
  const points = [{ error: 0, speedup: 1, layers: { float32: "all" } }, ...variants.filter(({ error }) => error !== null)];
  const mostSpeed = 1.15 * Math.max(...points.map(({ speedup }) => speedup));
  const mostError = 1.15 * Math.max(budget, ...points.map(({ error }) => error)) || 1;
  const x = (speedup) => left + ((right - left) * speedup) / mostSpeed;
  const y = (error) => bottom - ((bottom - top) * error) / mostError;
  const label = (text, at, down, anchor) => element(svg, "text", { class: "note", x: at, y: down, "text-anchor": anchor }, text);
  element(svg, "polyline", { class: "axis", points: `${left},${top} ${left},${bottom} ${right},${bottom}` });
  for (const share of [0, 0.25, 0.5, 0.75, 1]) {
    label(`${(share * mostSpeed).toFixed(1)}x`, x(share * mostSpeed), bottom + 16, "middle");
    label(Number((share * mostError).toPrecision(2)), left - 5, y(share * mostError) + 3, "end");
  }
  label("speed over float32", (left + right) / 2, bottom + 32, "middle");
  element(svg, "line", { class: "budget", x1: left, x2: right, y1: y(budget), y2: y(budget) });
  label(`budget (${metric})`, left + 5, y(budget) - 4, "start");
  for (const { error, speedup, layers, kept } of points) {
    const point = element(svg, "circle", { class: kept ? "variant kept" : "variant", cx: x(speedup), cy: y(error), r: 5 });
    const types = Object.entries(layers).map(([type, count]) => `${count} ${type}`);
    element(point, "title", {}, `${speedup.toFixed(2)}x at ${error.toPrecision(2)}: ${types.join(", ")}`);
  }
}
