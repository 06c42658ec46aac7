// Draws each chart from the JSON beside it, with the traces and marks that pass the filters.
"use strict";

const data = (element) => JSON.parse(element.textContent);
const TICK_WIDTH = 95;

// The commits of marks get their ticks first, so that no step seems to lie at a neighbour's.
function tickPlaces(places, marked, width) {
  const gap = ((places.at(-1) - places[0]) * TICK_WIDTH) / width;
  const ticks = [];
  for (const place of [...marked, ...[...places].reverse()]) {
    if (places.includes(place) && ticks.every((tick) => tick !== place && Math.abs(tick - place) >= gap)) {
      ticks.push(place);
    }
  }
  return ticks;
}

function nameCommits(traces, layout, width) {
  const commits = data(document.getElementById("commits"));
  const text = (words) => words.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  const marked = layout.shapes.map((shape) => shape.x1).reverse();
  const ticks = tickPlaces(Object.keys(commits).map(Number), marked, width);
  layout.xaxis = { tickvals: ticks, ticktext: ticks.map((place) => commits[place][0]), tickangle: 0 };
  for (const trace of traces.filter((one) => one.hovertemplate)) {
    const bytes = Uint8Array.from(atob(trace.x.bdata), (letter) => letter.charCodeAt(0));
    trace.customdata = [...new Float32Array(bytes.buffer)].map((place) =>
      text(commits[place].join(" ").slice(0, 60)),
    );
  }
}

function draw(figure) {
  const chart = data(figure.querySelector("script"));
  const canvas = figure.querySelector(".canvas");
  const traces = chart.data.filter((trace) => passes(trace.meta));
  const named = new Set();
  for (const trace of traces.filter((one) => one.showlegend !== false)) {
    trace.showlegend = !named.has(trace.name);
    trace.legendgroup ??= trace.name;
    named.add(trace.name);
  }
  if (chart.marks) {
    const marks = chart.marks.filter((mark) => passes(mark.meta));
    chart.layout.shapes = [...new Map(marks.map((mark) => [mark.label.text, mark])).values()];
    nameCommits(traces, chart.layout, canvas.clientWidth);
  }
  // A chart that can be dragged takes a finger's swipe away from the page.
  const zooms = !!chart.marks && !matchMedia("(any-pointer: coarse), (max-width: 700px)").matches;
  const axis = { automargin: true, zeroline: false, fixedrange: !zooms };
  const layout = {
    ...chart.layout,
    xaxis: { ...axis, ...chart.layout.xaxis },
    yaxis: { ...axis, ...chart.layout.yaxis, fixedrange: true },
    dragmode: zooms && "zoom",
    annotations: traces.length ? [] : [{ text: "Nothing here matches the filters.", showarrow: false }],
    margin: { l: 8, r: 24, t: 20, b: 8 },
    font: { family: "system-ui, sans-serif", size: 11 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: true,
    legend: { orientation: "h", x: 0, yref: "container", y: 0, yanchor: "bottom", tracegroupgap: 0 },
    hoverlabel: { namelength: -1 },
  };
  Plotly.react(canvas, traces, layout, { displayModeBar: false, responsive: true });
}

// The library is large and loads beside the page, so that the filters need not wait for it.
const loaded = new Promise((resolve) =>
  window.Plotly ? resolve() : document.getElementById("plotly")?.addEventListener("load", resolve),
);

// A chart is drawn once it comes into view, so that a page with hundreds opens at once.
const stale = new Set();
const refresh = (figure) => stale.delete(figure) && draw(figure);
const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    watcher.unobserve(target);
    loaded.then(() => setTimeout(refresh, 0, target));
  }
});

function watch() {
  for (const figure of all("figure")) {
    stale.add(figure);
    watcher.observe(figure);
  }
}
addEventListener("filtered", watch);
watch();

// Paper has no scrolling and no clicks, and a chart keeps the width at which it was drawn.
let folded = [];
addEventListener("beforeprint", () => {
  folded = all("details:not([open], .run .key)");
  for (const fold of folded) fold.open = true;
  document.body.classList.add("printing");
  const figures = all("figure").filter((figure) => !figure.closest("[hidden]"));
  for (const figure of figures) {
    refresh(figure);
    figure.style.setProperty("--drawn", `${figure.querySelector(".main-svg").getAttribute("width")}px`);
  }
});
addEventListener("afterprint", () => {
  for (const fold of folded) fold.open = false;
  document.body.classList.remove("printing");
});
