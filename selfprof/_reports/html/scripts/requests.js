// How often each endpoint or task ran, and what one run cost: _reports/requests.py, for the present
// selection. A comparison has the table of _reports/diff.py instead. Choosing a row filters by it.

const MAX_REQUEST_ROWS = 200;
// These labels tell the parts of one request apart, so a filter on them leaves its count.
const KEYS_OF_PARTS = ["state", "gil_holder", "gil_holder_thread", "parked"];

function showRequests(selection, change) {
  const { requests, groups } = selection.profile;
  const tables = groups
    ? [groupTable(selection, change)]
    : (requests?.keys ?? []).map((key) => requestTable(selection, key, change));
  const shown = tables.filter(Boolean);
  byId("requests").hidden = !shown.length;
  byId("requests").replaceChildren(...shown.map((it) => element("div", "scroll short", it)));
}

function requestTable(selection, key, change) {
  const { profile, view, measure } = selection;
  const { requests, labelSets, sampleLabels, timeline } = profile;
  const precision = requests.precisions[measure.name];
  const wanted = requests.labelSets.map((pairs) => {
    const labels = new Map(pairs);
    return selection.passes(labels, KEYS_OF_PARTS) ? labels.get(key) : undefined;
  });
  // A request has no one thread, for example, so it is not counted by that label.
  const isCounted = (it) =>
    KEYS_OF_PARTS.includes(it) || requests.labelSets.some((pairs) => new Map(pairs).has(it));
  if (!precision || ![...view.labels.keys()].every(isCounted)) return null;
  const [period, quanta] = [precision.period, new Map(precision.quanta[key])];
  const [counts, sums, waits] = [new Map(), new Map(), new Map()];
  requests.labels.forEach((labels, at) => {
    const time = requests.times[at];
    if (wanted[labels] !== undefined && (!timeline || (view.since <= time && time < view.until)))
      addUp(counts, wanted[labels], requests.numbers[at]);
  });
  for (const [name] of largest(counts, Infinity)) sums.set(name, 0);
  selection.values.forEach((value, sample) => {
    const labels = labelSets[sampleLabels[sample]];
    const name = value ? labels.get(key) : undefined;
    if (name === undefined) return;
    addUp(sums, name, value);
    if (measure.name === "wall" && (labels.get("state") ?? "running") !== "running")
      addUp(waits, name, value);
  });
  const rows = largest(sums, MAX_REQUEST_ROWS).map(([name, value]) => {
    const count = counts.get(name);
    const each = (total) => amount(total / count, measure);
    const waited = waits.get(name) ?? 0;
    const variance =
      Math.abs(value - waited) * (quanta.get(name) ?? period) +
      Math.min(Math.abs(waited) * period, (count * period ** 2) / 4);
    const texts = !count
      ? ["", "", ""]
      : value
        ? [DECIMALS[0].format(count), each(value), each(Math.sqrt(variance))]
        : [DECIMALS[0].format(count), `< ${each(requests.unseenSamples * period)}`, ""];
    const cells = [...texts.map((it) => element("td", "", it)), nameCell(name, "")];
    return filterRow([...figureCells(selection, { value }), ...cells], view, key, name, change);
  });
  return rows.length ? tableOf(["Total", "%", "Count", "Each", "±", key], rows) : null;
}

function groupTable({ profile, view }, change) {
  const { key, headings, rows } = profile.groups;
  const made = rows.slice(0, MAX_REQUEST_ROWS).map(([figures, style, name]) => {
    const cells = figures.map((it) => element("td", style === "dim" ? "muted" : style, it));
    const value = name === labelText(key, NO_LABEL) ? NO_LABEL : name;
    return filterRow([...cells, nameCell(name, "")], view, key, value, change);
  });
  return tableOf(headings, made);
}

function tableOf(headings, rows) {
  const table = element("table", "");
  fillTable(table, headings, rows);
  return table;
}
