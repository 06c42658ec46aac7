// The pages are whole without this. It filters them, draws their charts and works out speed-ups.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const data = (element) => JSON.parse(element.textContent);
const choices = all("select[name]");
const filters = all("#filters select");

// Something that does not say which backend it is of, say, passes every choice of backend.
const passes = (about) =>
  filters.every(({ name, value }) => !value || about[name] === undefined || about[name] === value);

function nameCommits(traces, layout, width) {
  const commits = data(document.getElementById("commits"));
  const text = (words) => words.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  const places = Object.keys(commits).map(Number);
  const every = Math.ceil(places.length / Math.max(2, Math.floor(width / 95)));
  const ticks = places.filter((_, number) => (places.length - 1 - number) % every === 0);
  layout.xaxis = { tickvals: ticks, ticktext: ticks.map((place) => commits[place][0]) };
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
  if (chart.commits) nameCommits(traces, chart.layout, canvas.clientWidth);
  const axis = { automargin: true, gridcolor: "#e8eaed", zeroline: false, fixedrange: !chart.commits };
  const layout = {
    ...chart.layout,
    xaxis: { ...axis, ...chart.layout.xaxis },
    yaxis: { ...axis, ...chart.layout.yaxis, fixedrange: true },
    margin: { l: 8, r: 16, t: 20, b: 8 },
    font: { family: "system-ui, sans-serif", size: 11, color: "#1c2128" },
    showlegend: true,
    legend: { orientation: "h", x: 0, yref: "container", y: 0, yanchor: "bottom", tracegroupgap: 0 },
    hoverlabel: { namelength: -1 },
  };
  Plotly.react(canvas, traces, layout, { displayModeBar: false, responsive: true });
}

// The library is large, so it is loaded only for the first chart, and the filters need not wait.
const library = new URL("plotly.min.js", document.currentScript.src);
let loading;
const loaded = () =>
  (loading ??= new Promise((onload) =>
    document.head.append(Object.assign(document.createElement("script"), { src: library, onload })),
  ));

// A chart is drawn once it comes into view, so that a page with hundreds opens at once.
const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    watcher.unobserve(target);
    loaded().then(() => draw(target));
  }
});

function compareMachines() {
  const chosen = (name) => choices.find((choice) => choice.name === name)?.value;
  for (const table of all("[data-metric]")) {
    table.hidden = table.dataset.metric !== chosen("metric");
    for (const row of table.hidden ? [] : all("tbody tr", table)) {
      const cells = all("td[data-of]", row);
      const reference = cells.find((cell) => cell.dataset.of === chosen("against"))?.dataset;
      for (const cell of cells) {
        const { work, value } = cell.dataset;
        const ratio = reference?.value / value;
        cell.querySelector("b").textContent =
          !work || !reference?.work || !Number.isFinite(ratio) ? ""
          : work === reference.work ? `${ratio.toFixed(2)}×`
          : "not alike";
      }
    }
  }
}

function update() {
  for (const element of all(".filtered")) element.hidden = !passes(element.dataset);
  for (const group of all(".group")) group.hidden ||= !group.querySelector(".filtered:not([hidden])");
  all("figure").forEach((figure) => watcher.observe(figure));
  compareMachines();
}

const asked = new URLSearchParams(location.search);
for (const choice of choices) {
  const wanted = asked.get(choice.name);
  if ([...choice.options].some((option) => option.value === wanted)) choice.value = wanted;
  choice.addEventListener("change", () => {
    if (choice.value) asked.set(choice.name, choice.value);
    else asked.delete(choice.name);
    history.replaceState(null, "", `?${asked}${location.hash}`);
    update();
  });
}
update();
