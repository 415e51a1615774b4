// The cells and rows that several tables share.

function figureHeadings(selection, name, share = "%") {
  return selection.profile.comparison ? ["Old", "New", "Change"] : [name, share];
}

// A sum and its share of `whole` or, in a comparison, its old and new value and their difference.
function figureCells(selection, sum, whole = selection.all.weight) {
  const now = element("td", "", amount(sum.value, selection.measure));
  if (!selection.profile.comparison) return [now, shareCell(sum.value, whole)];
  const verdict = selection.verdict(sum);
  const words = (verdict ? "" : "~ ") + relative(sum.baseline, sum.value);
  const change = element("td", verdict || "muted", words);
  if (!verdict) change.title = "within sampling noise";
  return [element("td", "", amount(sum.baseline, selection.measure)), now, change];
}

// Choosing it filters by a label, and choosing it again ends that.
function filterRow(cells, view, key, value, change) {
  const isChosen = view.labels.get(key) === value;
  const row = choosableRow(cells, () => {
    const card = row.closest("section");
    change(withLabel(view, key, isChosen ? undefined : value));
    card.querySelector("tbody tr")?.focus();
  });
  row.setAttribute("aria-current", isChosen);
  return row;
}
