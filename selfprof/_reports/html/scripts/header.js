// What holds for the whole profile, whatever the filters.

const SPLIT_COLORS = {
  Python: "user",
  native: "native",
  system: "kernel",
  running: "user",
  "waiting for a core": "native",
  "waiting for the GIL": "worse",
  "in suspended tasks": "library",
};
const ORIGIN_NAMES = {
  user: "your Python",
  library: "libraries",
  native: "native",
  kernel: "kernel",
  marker: "markers",
};
const VERDICT_NAMES = { worse: "grew", better: "shrank", marker: "within noise" };

function showHeader(profile) {
  document.body.classList.toggle("comparison", Boolean(profile.comparison));
  byId("facts").textContent = profile.facts.join(" · ");
  for (const notice of profile.notices)
    byId("notices").append(element("li", "", `Note: ${notice}`));
  for (const [heading, split] of Object.entries(profile.splits)) {
    if (split.length) byId("splits").append(splitRow(heading, split));
  }
  const origins = new Set(profile.functions.map((it) => it.origin));
  const legend = profile.comparison
    ? Object.entries(VERDICT_NAMES)
    : Object.entries(ORIGIN_NAMES).filter(([origin]) => origins.has(origin));
  byId("legend").append(...legend.map(([color, words]) => element("li", "", swatch(color), words)));
  byId("fold").hidden = !origins.has("library");
}

function splitRow(heading, split) {
  const whole = split.reduce((sum, [, value]) => sum + value, 0);
  const bar = element("div", "split");
  const legend = element("ul", "legend");
  for (const [name, value] of split) {
    const color = SPLIT_COLORS[name] ?? "marker";
    const part = bar.appendChild(element("span", ""));
    part.style.background = `var(--${color})`;
    part.style.width = percent(value, whole);
    legend.append(element("li", "", swatch(color), `${name} ${percent(value, whole)}`));
  }
  return element("div", "row", element("b", "", heading), bar, legend);
}
