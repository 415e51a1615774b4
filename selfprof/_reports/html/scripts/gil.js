// Who waited for the GIL and which code held it: _reports/gil.py, for the present selection.

const UNKNOWN = "[unknown]";
const MAX_GIL_ROWS = 50;
const OF_WAITS = ["state", "gil_holder", "gil_holder_thread"];

// A thread's time is all of it, even where the filters leave only its waits. So is "all waits".
function gilBlame(selection) {
  const { labelSets, sampleLabels, functions } = selection.profile;
  const { measure, level, inRange } = selection;
  const byLabels = new Float64Array(labelSets.length);
  if (measure.name === "wall") {
    // A suspended task's time overlaps that of its thread.
    const isSuspended = selection.stacksWith(functions.map((it) => it.name === "[awaiting]"));
    measure.values.forEach((value, sample) => {
      if (!isSuspended[level.sampleStacks[sample]])
        byLabels[sampleLabels[sample]] += value * inRange[sample];
    });
  }
  const [wall, waited, caused, threadsOf] = [new Map(), new Map(), new Map(), new Map()];
  let allWaits = 0;
  labelSets.forEach((labels, index) => {
    const value = byLabels[index];
    if (!value || !selection.visibleLabels[index] || !selection.passes(labels, OF_WAITS)) return;
    addUp(wall, labels.get("thread") ?? NO_LABEL, value);
    if (labels.get("state") !== "gil") return;
    allWaits += value;
    if (!selection.wantedLabels[index]) return;
    const holder = labels.get("gil_holder") ?? NO_LABEL;
    const thread = labels.get("gil_holder_thread") ?? UNKNOWN;
    addUp(waited, labels.get("thread") ?? NO_LABEL, value);
    addUp(caused, holder, value);
    threadsOf.set(holder, addUp(threadsOf.get(holder) ?? new Map(), thread, value));
  });
  return { wall, waited, caused, threadsOf, allWaits };
}

// Choosing a row filters by it, so the flame graph shows where those waits were.
function showGil(selection, change) {
  const { wall, waited, caused, threadsOf, allWaits } = gilBlame(selection);
  byId("gil").hidden = !waited.size;
  const longest = (sums) => largest(sums, MAX_GIL_ROWS);
  const row = (key, name, value, whole, note) => {
    const cells = [
      element("td", "", amount(value, selection.measure)),
      shareCell(value, whole),
      nameCell(name === NO_LABEL ? UNKNOWN : name, note),
    ];
    return filterRow(cells, selection.view, key, name, change);
  };
  const waiters = longest(waited).map(([name, value]) =>
    row("thread", name, value, wall.get(name), ""),
  );
  const heading = selection.profile.comparison ? "Waited (new)" : "Waited";
  fillTable(byId("gil-waiters"), [heading, "Of its time", "Thread"], waiters);
  const holders = longest(caused).map(([name, value]) => {
    const threads = longest(threadsOf.get(name)).map(([thread]) => thread);
    return row("gil_holder", name, value, allWaits, `in ${threads.join(", ")}`);
  });
  fillTable(byId("gil-holders"), ["Caused", "Of all waits", "Function"], holders);
}
