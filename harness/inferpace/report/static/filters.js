// The pages are whole without this. It filters them, and keeps the view through links and Back.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const choices = all("select[name]");
const filters = all("#filters select");
const asked = new URLSearchParams(location.search);
const chosen = (name) => choices.find((choice) => choice.name === name);
const counted = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

// Something that does not say which backend it is of, say, passes every choice of backend.
const passes = (about) =>
  filters.every(({ name, value }) => !value || about[name] === undefined || about[name] === value);

function filter() {
  for (const element of all(".filtered")) element.hidden = !passes(element.dataset);
  for (const group of all(".group").reverse()) {
    group.hidden ||= !group.querySelector(".filtered:not([hidden])");
  }
  for (const message of all(".no-match")) {
    message.hidden = !!message.parentElement.querySelector(":scope > .filtered:not([hidden])");
  }
  document.getElementById("show-all").hidden = filters.every(({ value }) => !value);
}

function count() {
  for (const number of all("[data-count]")) {
    const shown = all(".filtered:not([hidden])", number.closest("details"));
    number.textContent = counted(shown.length, number.dataset.count);
  }
  const total = document.getElementById("problems");
  if (!total) return;
  const problems = all(".incident:not(.good)");
  const hidden = problems.filter((problem) => problem.hidden).length;
  total.textContent = hidden ? `${problems.length - hidden} of ${problems.length}` : problems.length;
  const message = document.getElementById("filtered-out");
  message.hidden = !hidden;
  message.textContent = `The filters hide ${counted(hidden, "problem")}.`;
}

function compareMachines() {
  if (!chosen("metric")) return;
  for (const part of all("[data-metric]")) part.hidden = part.dataset.metric !== chosen("metric").value;
  for (const ranking of all("[data-ranking]")) {
    ranking.hidden = ranking.dataset.ranking !== chosen("model").value;
  }
  for (const ratio of all("[data-metric]:not([hidden]) [data-speed-ups]")) {
    ratio.textContent = JSON.parse(ratio.dataset.speedUps)[chosen("against").selectedIndex];
  }
}

// A cell's page has fewer filters than the front page, but hands all of them back.
const links = all("a[href^='cells/'], a[href$='index.html']:not([href^='asv/'])");

function update() {
  filter();
  count();
  compareMachines();
  for (const link of links) link.search = asked;
  dispatchEvent(new Event("filtered"));
}

function choose(changed) {
  for (const { name, value } of changed) {
    if (value) asked.set(name, value);
    else asked.delete(name);
  }
  history.replaceState(null, "", `?${asked}${location.hash}`);
  update();
}

for (const choice of choices) {
  const wanted = asked.get(choice.name);
  if ([...choice.options].some((option) => option.value === wanted)) choice.value = wanted;
  choice.addEventListener("change", () => choose([choice]));
}
document.getElementById("show-all").addEventListener("click", () => {
  for (const choice of filters) choice.value = "";
  choose(filters);
  filters[0].focus();
});
update();

// The browser would restore a distance from the top, but cards get their heights only when seen.
const folds = all("details");
links.forEach((link, number) =>
  link.addEventListener("click", () => {
    const top = link.getBoundingClientRect().top;
    history.replaceState({ number, top, open: folds.map((fold) => fold.open) }, "");
    history.scrollRestoration = "manual";
  }),
);

function restore({ number, top, open }, frames = 3) {
  folds.forEach((fold, place) => (fold.open = open[place]));
  links[number]?.focus({ preventScroll: true });
  scrollBy(0, links[number]?.getBoundingClientRect().top - top);
  if (frames) return requestAnimationFrame(() => restore({ number, top, open }, frames - 1));
  history.replaceState(null, "");
  history.scrollRestoration = "auto";
}
addEventListener("pageshow", () => history.state && restore(history.state));
