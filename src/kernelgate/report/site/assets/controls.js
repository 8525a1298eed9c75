// Makes a chart usable by keyboard and by buttons: its points, its zoom and its legend.
"use strict";

const BUTTONS = [
  { label: "+", name: "Zoom in", keys: "+=", act: (chart) => zoom(chart, 0.5) },
  { label: "−", name: "Zoom out", keys: "-", act: (chart) => zoom(chart, 2) },
  { label: "Reset", name: "Reset the zoom", keys: "0", act: (chart) => reset(chart, "xaxis", "yaxis") },
];
// The steps that a key takes: across traces, and along the points of one.
const MOVES = {
  ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0],
  PageUp: [0, -10], PageDown: [0, 10], Home: [0, -Infinity], End: [0, Infinity],
};
const MOST_WHEEL_TURNS = 200;
// For each drawn chart: its axes without zoom, and the place of the point that the keys chose.
const states = new Map();

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

function wholeView(layout) {
  return { xaxis: layout.xaxis.range?.slice(), yaxis: layout.yaxis.range?.slice() };
}

function reset(chart, ...axes) {
  const { whole } = states.get(chart);
  const change = (axis) => (whole[axis] ? [`${axis}.range`, [...whole[axis]]] : [`${axis}.autorange`, true]);
  return Plotly.relayout(chart, Object.fromEntries(axes.map(change)));
}

// Returns the points of each shown trace that has any. `xaxis` and `yaxis` are in the units of the axes' ranges.
function pointsOf(chart) {
  const scaled = (axis, value) => (chart.layout[axis].type === "log" ? Math.log10(value) : value);
  const traces = chart.data.map((trace, curveNumber) => {
    if (trace.visible === "legendonly" || trace.hoverinfo === "skip") return [];
    const points = trace.y.map((y, pointNumber) => {
      const x = trace.x ? trace.x[pointNumber] : trace.x0 + pointNumber;
      const xaxis = typeof x === "string" ? chart.data[0].x.indexOf(x) : scaled("xaxis", x);
      return { curveNumber, pointNumber, xaxis, yaxis: scaled("yaxis", y), trace };
    });
    return points.filter((point) => trace.y[point.pointNumber] !== null);
  });
  return traces.filter((points) => points.length);
}

// Moves the choice and returns its point. At first, that is the last point of the first trace.
function choose(chart, [across, along] = [0, 0]) {
  const state = states.get(chart);
  const traces = pointsOf(chart);
  state.trace = clamp(state.trace + across, 0, Math.max(0, traces.length - 1));
  const points = traces[state.trace] ?? [];
  if (along) state.point = clamp(Math.min(state.point, points.length - 1) + along, 0, points.length - 1);
  return points[clamp(state.point, 0, points.length - 1)];
}

// The roofline zooms both ways. Other charts fit their vertical axis to the data.
const zoomedAxes = (chart) => (states.get(chart).whole.yaxis ? ["xaxis", "yaxis"] : ["xaxis"]);

async function zoom(chart, factor) {
  const { limits } = states.get(chart);
  const point = choose(chart);
  for (const axis of zoomedAxes(chart)) {
    const [from, to] = chart.layout[axis].range;
    const [low, high] = limits[axis];
    const width = Math.min((to - from) * factor, high - low);
    const middle = point && from <= point[axis] && point[axis] <= to ? point[axis] : (from + to) / 2;
    const start = clamp(middle - width / 2, low, high - width);
    await Plotly.relayout(chart, { [`${axis}.range`]: [start, start + width] });
  }
}

// Shows a point's label, after moving the view if the point is outside it.
async function show(chart, point) {
  if (!point) return;
  for (const axis of point.trace.yaxis ? ["xaxis"] : ["xaxis", "yaxis"]) {
    const [from, to] = chart.layout[axis].range;
    if (from <= point[axis] && point[axis] <= to) continue;
    await Plotly.relayout(chart, { [`${axis}.range`]: [-1, 1].map((side) => point[axis] + (side * (to - from)) / 2) });
  }
  const { curveNumber, pointNumber } = point;
  Plotly.Fx.unhover(chart); // without this, Plotly delays a label that closely follows another
  Plotly.Fx.hover(chart, [{ curveNumber, pointNumber }], point.trace.yaxis ? "xy2" : "xy");
  const lines = chart.querySelectorAll(".hoverlayer .line, .hoverlayer text:not(:has(.line))");
  speak([...lines].map((line) => line.textContent).join(", "));
}

async function onKey(chart, event) {
  if (event.ctrlKey || event.altKey || event.metaKey || !states.has(chart)) return;
  const entry = event.target.closest(".traces");
  const button = BUTTONS.find(({ keys }) => keys.includes(event.key));
  if (entry && ["Enter", " "].includes(event.key)) {
    event.preventDefault();
    toggle(chart, entry);
  } else if (event.key in MOVES || button) {
    event.preventDefault();
    await button?.act(chart);
    await show(chart, choose(chart, MOVES[event.key]));
  } else if (event.key === "Enter") {
    const point = choose(chart);
    follow(point?.trace.customdata?.[point.pointNumber]);
  } else if (event.key === "Escape") {
    Plotly.Fx.unhover(chart);
  }
}

function follow(link) {
  if (link) location.assign(link);
}

// Plotly's legend is drawn with d3, which keeps each entry's trace on its element.
const traceOf = (chart, entry) => chart.data[entry.__data__[0].trace.index];

function toggle(chart, entry) {
  const own = traceOf(chart, entry);
  const together = (trace) => trace === own || (own.legendgroup && trace.legendgroup === own.legendgroup);
  const indices = chart.data.flatMap((trace, index) => (together(trace) ? [index] : []));
  Plotly.restyle(chart, { visible: own.visible === "legendonly" || "legendonly" }, indices);
}

function markLegend(chart) {
  for (const entry of chart.querySelectorAll(".infolayer .traces")) {
    const ariaPressed = traceOf(chart, entry).visible !== "legendonly";
    Object.assign(entry, { tabIndex: 0, role: "button", ariaPressed });
  }
}

// A long legend scrolls, but only with the mouse wheel.
function scrollLegend(entry) {
  const box = entry.closest(".legend").querySelector(".bg").getBoundingClientRect();
  // Plotly scales the wheel's distance, so one turn may not be enough.
  for (let turn = 0; turn < MOST_WHEEL_TURNS; turn++) {
    const { top, bottom } = entry.getBoundingClientRect();
    const outside = Math.min(0, top - box.top) + Math.max(0, bottom - box.bottom);
    if (Math.abs(outside) < 1) return;
    entry.dispatchEvent(new WheelEvent("wheel", { deltaY: outside + Math.sign(outside) * 5, bubbles: true }));
  }
}

// Called once for a chart, before it is drawn.
function addControls(chart) {
  const controls = chart.parentElement.appendChild(document.createElement("div"));
  controls.className = "controls";
  controls.appendChild(document.createElement("small")).textContent = "← → point, ↑ ↓ series, + − 0 zoom";
  for (const { label, name, act } of BUTTONS) {
    const button = controls.appendChild(document.createElement("button"));
    Object.assign(button, { textContent: label, title: name, ariaLabel: name });
    button.addEventListener("click", () => states.has(chart) && act(chart));
  }
  Object.assign(chart, { tabIndex: 0, role: "application" });
  chart.addEventListener("keydown", (event) => onKey(chart, event));
  chart.addEventListener("focusin", ({ target }) => {
    if (target.matches(".traces")) scrollLegend(target);
    else if (target.matches(":focus-visible") && states.has(chart)) show(chart, choose(chart));
  });
  chart.addEventListener("focusout", () => states.has(chart) && Plotly.Fx.unhover(chart));
}

// Called each time a chart is drawn, because that removes its Plotly listeners.
function connectControls(chart, whole) {
  states.set(chart, { whole, limits: wholeView(chart.layout), trace: 0, point: Infinity });
  markLegend(chart);
  chart.on("plotly_afterplot", () => markLegend(chart));
  // A trace that is switched on may lie outside the zoomed view.
  chart.on("plotly_restyle", ([{ visible }]) => {
    if ([visible].flat().includes(true)) reset(chart, ...(whole.yaxis ? ["xaxis", "yaxis"] : ["yaxis"]));
  });
  // On a touch screen, a tap is the only way to see a point's label, so it does not follow the link.
  if (matchMedia("(pointer: coarse)").matches) return;
  chart.on("plotly_click", ({ points }) => follow(points[0].customdata));
}
