// Who waited for the GIL or a lock, and which code held it: _reports/gil.py, for the selection.

const UNKNOWN = "[unknown]";
const OURSELVES = "[selfprof]";
const MAX_GIL_ROWS = 50;
const OF_WAITS = ["state", "gil_holder", "gil_holder_thread", "lock_holder", "lock_holder_thread"];
const LEAST_BLAME_NS = 50e6;
const LEAST_BLAME_SHARE = 0.02;

// `kind` is "gil" or "lock", as the labels' keys and the tables' ids begin.
const waitsFor = (kind, labels) =>
  kind === "gil" ? labels.get("state") === "gil" : labels.has("lock_holder_thread");

function holderOf(kind, labels) {
  const name = labels.get(`${kind}_holder`);
  const isOurThread = /^selfprof( \(native\))?$/.test(labels.get(`${kind}_holder_thread`));
  if (isOurThread || name?.startsWith("selfprof.")) return OURSELVES;
  return name ?? (kind === "gil" ? UNKNOWN : "[no Python frames]");
}

const isBystander = (holder) => holder === UNKNOWN || holder === OURSELVES;

// The wall time of each set of labels. A suspended task's overlaps that of its thread.
function threadTimeByLabels(selection) {
  const { labelSets, sampleLabels, functions } = selection.profile;
  const { measure, level, inRange } = selection;
  const byLabels = new Float64Array(labelSets.length);
  if (measure.name !== "wall") return byLabels;
  const isSuspended = selection.stacksWith(functions.map((it) => it.name === "[awaiting]"));
  measure.values.forEach((value, sample) => {
    if (!isSuspended[level.sampleStacks[sample]])
      byLabels[sampleLabels[sample]] += value * inRange[sample];
  });
  return byLabels;
}

// A thread's time is all of it, even where the filters leave only its waits. So is "all waits".
function blameFor(kind, selection, byLabels) {
  const [wall, waited, explained, caused, threadsOf] = Array.from({ length: 5 }, () => new Map());
  let allWaits = 0;
  selection.profile.labelSets.forEach((labels, index) => {
    const value = byLabels[index];
    if (!value || !selection.visibleLabels[index] || !selection.passes(labels, OF_WAITS)) return;
    const waiter = labels.get("thread") ?? NO_LABEL;
    addUp(wall, waiter, value);
    if (!waitsFor(kind, labels)) return;
    const holder = holderOf(kind, labels);
    allWaits += value;
    if (!isBystander(holder)) addUp(explained, waiter, value);
    if (!selection.wantedLabels[index]) return;
    const thread = labels.get(`${kind}_holder_thread`) ?? UNKNOWN;
    addUp(waited, waiter, value);
    addUp(caused, holder, value);
    threadsOf.set(holder, addUp(threadsOf.get(holder) ?? new Map(), thread, value));
  });
  const total = (sums) => [...sums.values()].reduce((sum, it) => sum + it, 0);
  const isMuch = (part, whole) =>
    part * selection.measure.nanoseconds >= LEAST_BLAME_NS && part >= LEAST_BLAME_SHARE * whole;
  const matters =
    isMuch(total(explained), total(wall)) ||
    [...explained].some(([name, value]) => isMuch(value, wall.get(name)));
  return { wall, waited, caused, threadsOf, allWaits, matters };
}

// Choosing a row filters by it, so the flame graph shows where those waits were.
function showBlame(kind, selection, byLabels, change) {
  const { wall, waited, caused, threadsOf, allWaits, matters } = blameFor(kind, selection, byLabels);
  byId(kind).hidden = !(matters && waited.size);
  const longest = (sums) => largest(sums, MAX_GIL_ROWS);
  const cells = (name, value, whole, note) => [
    element("td", "", amount(value, selection.measure)),
    shareCell(value, whole),
    nameCell(name === NO_LABEL ? UNKNOWN : name, note),
  ];
  const waiters = longest(waited).map(([name, value]) =>
    filterRow(cells(name, value, wall.get(name), ""), selection.view, "thread", name, change),
  );
  const heading = selection.profile.comparison ? "Waited (new)" : "Waited";
  fillTable(byId(`${kind}-waiters`), [heading, "Of its time", "Thread"], waiters);
  const holders = longest(caused)
    .sort(([a], [b]) => isBystander(a) - isBystander(b))
    .map(([name, value]) => {
      const threads = longest(threadsOf.get(name)).map(([thread]) => thread);
      const row = cells(name, value, allWaits, `in ${threads.join(", ")}`);
      if (name === OURSELVES) return element("tr", "", ...row); // no one label stands for it
      const label = name.startsWith("[") ? NO_LABEL : name;
      return filterRow(row, selection.view, `${kind}_holder`, label, change);
    });
  fillTable(byId(`${kind}-holders`), ["Caused", "Of all waits", "Function"], holders);
}

function showGil(selection, change) {
  const byLabels = threadTimeByLabels(selection);
  for (const kind of ["gil", "lock"]) showBlame(kind, selection, byLabels, change);
}
