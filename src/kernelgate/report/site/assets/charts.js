// Draws each chart when it comes near the screen, in the colours of site.css.
"use strict";

const TICK_PIXELS = 110;
const CONFIG = { responsive: true, displayModeBar: false, doubleClick: "reset", showTips: false };
const sources = new Map();

function themed(source) {
  const style = getComputedStyle(document.documentElement);
  return JSON.parse(source, (key, value) => {
    const variable = /color$|^family$/.test(key) && /^var\((--\w+)\)$/.exec(value);
    return variable ? style.getPropertyValue(variable[1]).trim() : value;
  });
}

function ticks(element, [first, last], [from, to]) {
  const low = Math.max(first, Math.ceil(from));
  const high = Math.min(last, Math.floor(to));
  const step = Math.ceil((high - low + 1) / Math.max(1, element.clientWidth / TICK_PIXELS));
  const tickvals = [];
  for (let position = low + Math.floor(step / 2); position <= high; position += step) tickvals.push(position);
  return { tickvals, ticktext: tickvals.map((position) => RUNS[position][0]) };
}

async function draw(element) {
  const { data, layout } = themed(sources.get(element));
  for (const trace of data.filter((trace) => trace.meta === "runs")) {
    trace.text = trace.y.map((_, index) => RUNS[trace.x ? trace.x[index] : trace.x0 + index][1]);
  }
  const curve = layout.meta?.curves?.[element.closest(".sweep").querySelector("select")?.selectedIndex ?? 0];
  curve?.traces.forEach((points, index) => Object.assign(data[index], points));
  Object.assign(layout.yaxis, curve?.yaxis);
  const runs = layout.meta?.runs;
  if (runs) Object.assign(layout.xaxis, ticks(element, runs, runs), { tickangle: 0, ticks: "outside" });
  // On a touch screen, dragging over a chart should scroll the page and not zoom.
  if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false;
  const whole = wholeView(layout);
  await Plotly.newPlot(element, data, layout, CONFIG);
  connectControls(element, whole);
  element.on("plotly_relayout", (changed) => {
    if (!runs || "xaxis.tickvals" in changed) return;
    const { tickvals, ticktext } = ticks(element, runs, element.layout.xaxis.range);
    Plotly.relayout(element, { "xaxis.tickvals": tickvals, "xaxis.ticktext": ticktext });
  });
  element.classList.add("drawn");
}

const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      draw(target);
    }
  },
  { rootMargin: "600px" },
);

for (const element of document.querySelectorAll(".chart")) {
  sources.set(element, element.firstElementChild.textContent);
  addControls(element);
  watcher.observe(element);
}

for (const select of document.querySelectorAll(".sweep select")) {
  select.addEventListener("change", () => select.closest(".sweep").querySelectorAll(".chart").forEach(draw));
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const element of sources.keys()) watcher.observe(element);
});
