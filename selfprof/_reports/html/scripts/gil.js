// Who waited for the GIL and which code held it: reporting/gil.py, for the present selection.

const UNKNOWN = "[unknown]";
const MAX_GIL_ROWS = 50;

function gilBlame(selection) {
  const { labelSets, sampleLabels, sampleStacks, stacks, functions } = selection.profile;
  const byLabels = new Float64Array(labelSets.length);
  // A suspended task's time overlaps that of its thread.
  const awaiting = functions.findIndex((it) => it.name === "[awaiting]");
  const isSuspended = (stack) =>
    awaiting >= 0 &&
    stacks.calls.subarray(stacks.starts[stack], stacks.starts[stack + 1]).includes(awaiting);
  if (selection.measure.name === "wall") {
    selection.values.forEach((value, sample) => {
      if (value && !isSuspended(sampleStacks[sample])) byLabels[sampleLabels[sample]] += value;
    });
  }
  const [wall, waited, caused, threadsOf] = [new Map(), new Map(), new Map(), new Map()];
  const add = (sums, key, value) => sums.set(key, (sums.get(key) ?? 0) + value);
  labelSets.forEach((labels, index) => {
    const value = byLabels[index];
    add(wall, labels.get("thread") ?? NO_LABEL, value);
    if (!value || labels.get("state") !== "gil") return;
    const holder = labels.get("gil_holder") ?? NO_LABEL;
    const thread = labels.get("gil_holder_thread") ?? UNKNOWN;
    add(waited, labels.get("thread") ?? NO_LABEL, value);
    add(caused, holder, value);
    threadsOf.set(holder, add(threadsOf.get(holder) ?? new Map(), thread, value));
  });
  return { wall, waited, caused, threadsOf };
}

// Choosing a row filters by it, so the flame graph shows where those waits were.
function showGil(selection, filters) {
  const { wall, waited, caused, threadsOf } = gilBlame(selection);
  byId("gil").hidden = !waited.size;
  const longest = (sums) => [...sums].sort((a, b) => b[1] - a[1]).slice(0, MAX_GIL_ROWS);
  const row = (key, name, value, whole, note) => {
    const isChosen = filters.labels.get(key) === name;
    const cells = [
      element("td", "", amount(value, selection.measure)),
      shareCell(value, whole),
      nameCell(name === NO_LABEL ? UNKNOWN : name, note),
    ];
    const made = choosableRow(cells, () => {
      const table = made.closest("table");
      filters.setLabel(key, isChosen ? undefined : name);
      table.querySelector("tbody tr")?.focus();
    });
    made.setAttribute("aria-current", isChosen);
    return made;
  };
  const waiters = longest(waited).map(([name, value]) =>
    row("thread", name, value, wall.get(name), ""),
  );
  fillTable(byId("gil-waiters"), ["Waited", "Of its time", "Thread"], waiters);
  const allWaits = [...waited.values()].reduce((a, b) => a + b, 0);
  const holders = longest(caused).map(([name, value]) => {
    const threads = longest(threadsOf.get(name)).map(([thread]) => thread);
    return row("gil_holder", name, value, allWaits, `in ${threads.join(", ")}`);
  });
  fillTable(byId("gil-holders"), ["Caused", "Of all waits", "Function"], holders);
}
