// Stalls of the event loop and pauses for garbage collection: _reports/pauses.py, for the selection.

const MAX_PAUSE_ROWS = 50;
const TIME = { unit: "nanoseconds", nanoseconds: 1 };

function addUpPauses(selection, kind) {
  const { sampleLabels } = selection.profile;
  const [totals, longest] = [new Map(), new Map()];
  const all = { number: 0, longest: 0, total: 0 };
  for (const [sample, place, begun, total, reached] of kind.parts) {
    const share = selection.wantedLabels[sampleLabels[sample]] ? selection.inRange[sample] : 0;
    if (!share) continue;
    addUp(totals, place, total * share);
    longest.set(place, Math.max(longest.get(place) ?? 0, reached));
    all.number += begun;
    all.total += total * share;
    all.longest = Math.max(all.longest, reached);
  }
  return { totals, longest, all };
}

// Choosing a row leaves only the samples in such pauses, and shows the row's function.
function pauseCard(selection, kind, change) {
  const { totals, longest, all } = addUpPauses(selection, kind);
  if (!all.total) return [];
  const { view } = selection;
  const paths = shortPaths([...new Set(kind.places.map((it) => it.file))]);
  const rows = largest(totals, MAX_PAUSE_ROWS).map(([place, total]) => {
    const { name, file, line, code, endpoint } = kind.places[place];
    const cells = [
      element("td", "", amount(Math.min(longest.get(place), total), TIME)),
      element("td", "", amount(total, TIME)),
      element("td", "place", line ? `${paths.get(file)}:${line}` : ""),
      element("td", code ? "source" : "source muted", code || name),
      nameCell(endpoint, code ? name : ""),
    ];
    cells[3].title = cells[3].textContent;
    const isChosen = view.labels.has(kind.key) && view.chosen === name;
    const labels = withLabel(view, kind.key, isChosen ? undefined : "yes");
    const row = choosableRow(cells, () => change({ ...labels, chosen: name }));
    row.setAttribute("aria-current", isChosen);
    return row;
  });
  const table = element("table", "wraps");
  fillTable(table, ["Longest", "Total", "Line", "", "Endpoint"], rows);
  const facts = [
    counted(Math.max(all.number, 1), kind.noun),
    `the longest ${amount(Math.min(all.longest, all.total), TIME)}`,
    `${amount(all.total, TIME)} in all`,
  ];
  const card = element(
    "section",
    "card",
    element("h2", "bar", `${kind.title}: ${facts.join(", ")}`),
    element("div", "scroll short", table),
    element("p", "bar muted", kind.caveat),
  );
  card.id = kind.key;
  return [card];
}

function showPauses(selection, change) {
  const cards = (selection.profile.pauses ?? []).flatMap((it) => pauseCard(selection, it, change));
  byId("pauses").replaceChildren(...cards);
}
