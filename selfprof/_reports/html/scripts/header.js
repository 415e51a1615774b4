// The facts and notes of the whole profile, and the split of what the filters leave.

const SPLIT_COLORS = {
  Python: "user",
  native: "native",
  system: "kernel",
  running: "user",
  "waiting for a core": "native",
  "waiting for the GIL": "worse",
  blocked: "marker",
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
  const ofWhole = (words) => Object.assign(element("span", "of-whole", words), { hidden: true });
  byId("facts").append(ofWhole("The whole profile: "), profile.facts.join(" · "));
  for (const notice of profile.notices)
    byId("notices").append(
      element("li", "", "Note", ofWhole(" on the whole profile"), `: ${notice}`),
    );
  const origins = new Set(profile.functions.map((it) => it.origin));
  const legend = profile.comparison
    ? Object.entries(VERDICT_NAMES)
    : Object.entries(ORIGIN_NAMES).filter(([origin]) => origins.has(origin));
  byId("legend").append(...legend.map(([color, words]) => element("li", "", swatch(color), words)));
  byId("fold").hidden = !origins.has("library");
  byId("own").hidden = !origins.has("user");
}

function showSplits(selection) {
  for (const it of document.querySelectorAll(".of-whole")) it.hidden = !selection.isFiltered;
  const rows = selection.profile.splits.map((it) => splitRow(it.heading, partsOf(it, selection)));
  byId("splits").replaceChildren(...rows);
}

function partsOf({ whole, first, names, parts, values }, selection) {
  if (whole && !selection.isFiltered) return whole;
  const { labelSets, sampleLabels } = selection.profile;
  const counts = labelSets.map(
    (it) => selection.passes(it) && (selection.view.parked || !isParked(it)),
  );
  const sums = new Float64Array(names.length);
  values.forEach((value, at) => {
    if (counts[sampleLabels[first + at]]) sums[parts[at]] += value * selection.inRange[first + at];
  });
  const order = [...new Set([...Object.keys(SPLIT_COLORS), ...names])];
  return order.map((name) => [name, sums[names.indexOf(name)]]).filter(([, sum]) => sum > 0);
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
