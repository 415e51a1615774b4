// The processes of a profile: _reports/processes.py, for the present selection.

const OTHER_PROCESSES = "[other processes]";
const MAX_PROCESS_ROWS = 200;

// Choosing a row filters by it.
function showProcesses(selection, change) {
  const { profile, level, view } = selection;
  const { labelSets, sampleLabels, functions } = profile;
  const others = functions.findIndex((it) => it.name === OTHER_PROCESSES);
  const pids = new Set(labelSets.map((it) => it.get("pid")).filter(Boolean));
  // The two sides of a comparison share no process.
  byId("processes-card").hidden = profile.comparison || pids.size + (others >= 0) < 2;
  if (byId("processes-card").hidden) return;
  const { starts, calls } = level.stacks;
  const [sums, commands] = [new Map(), new Map()];
  selection.values.forEach((value, sample) => {
    if (!value) return;
    const labels = labelSets[sampleLabels[sample]];
    const isOther = calls[starts[level.sampleStacks[sample] + 1] - 1] === others;
    const pid = isOther ? OTHER_PROCESSES : (labels.get("pid") ?? "[no pid]");
    addUp(sums, pid, value);
    if (!commands.has(pid)) commands.set(pid, new Set());
    if (labels.has("command")) commands.get(pid).add(labels.get("command"));
  });
  const rows = largest(sums, MAX_PROCESS_ROWS).map(([pid, value]) => {
    const figures = figureCells(selection, { value });
    if (!pids.has(pid)) return element("tr", "", ...figures, element("td", ""), nameCell(pid, ""));
    const cells = [
      ...figures,
      element("td", "", pid),
      nameCell([...commands.get(pid)].join(", "), ""),
    ];
    return filterRow(cells, view, "pid", pid, change);
  });
  byId("process-count").textContent =
    sums.size > rows.length ? `: the ${rows.length} costliest of ${sums.size}` : "";
  fillTable(byId("processes"), ["Total", "%", "PID", "Process"], rows);
}
