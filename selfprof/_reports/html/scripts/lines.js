// The hot lines of one function, among the source lines around them.

const CONTEXT_LINES = 2;
const MAX_HOT_LINES = 500;

function showLines(selection, chosen) {
  const panel = byId("lines");
  if (chosen === undefined) {
    panel.replaceChildren(element("p", "bar muted", "Choose a function to see its hot lines."));
    return;
  }
  const { profile } = selection;
  const { name, path } = profile.functions[chosen];
  const [own, total] = [selection.own, selection.total].map((it) =>
    selection.describe(it.at(chosen)),
  );
  const about = element("div", "bar", element("h2", "", name));
  about.append(element("p", "muted", `self ${own} · total ${total}`));
  panel.replaceChildren(about);
  const files = lineCosts(selection, chosen);
  if (!files.size) {
    const reason = selection.total.value[chosen] ? "The profile has no line numbers for it." : "";
    about.append(element("p", "muted", path), element("p", "muted", reason));
    return;
  }
  const rows = [];
  for (const [file, costs] of files) {
    const source = profile.sources[file];
    rows.push(noteRow(profile.files[file] + (source ? "" : " (no source)"), "muted"));
    if (source?.changed) {
      rows.push(
        noteRow("This file is newer than the profile: its lines may have moved.", "warning"),
      );
    }
    rows.push(...lineRows(selection, selection.total.value[chosen], costs, source?.lines ?? {}));
  }
  const table = element("table", "");
  fillTable(table, ["Self", "Total", "%", "Line", ""], rows);
  const scroller = panel.appendChild(element("div", "scroll", table));
  const hottest = rows.reduce((a, b) => ((b.cost ?? 0) > (a.cost ?? 0) ? b : a));
  const overflow = hottest.offsetTop + 3 * hottest.offsetHeight - scroller.clientHeight;
  if (overflow > 0) scroller.scrollTop = overflow + scroller.clientHeight / 3;
}

// For each file, for each line, its own and total cost. In a comparison, those of the new side.
function lineCosts(selection, chosen) {
  const { stacks, frames } = selection.profile;
  const { starts, calls, callFrames } = stacks;
  const byFrame = new Map();
  for (const stack of selection.stacks) {
    const value = selection.byStack.value[stack];
    const end = value ? starts[stack + 1] : 0;
    for (let at = starts[stack]; at < end; at++) {
      if (calls[at] !== chosen) continue;
      let cost = byFrame.get(callFrames[at]);
      if (!cost) byFrame.set(callFrames[at], (cost = { own: 0, total: 0, lastSeenIn: -1 }));
      if (at === end - 1) cost.own += value;
      if (cost.lastSeenIn !== stack) cost.total += value;
      cost.lastSeenIn = stack;
    }
  }
  const files = new Map();
  const hottest = [...byFrame].sort((a, b) => b[1].total - a[1].total).slice(0, MAX_HOT_LINES);
  for (const [frame, cost] of hottest) {
    const [, file, line] = frames.subarray(3 * frame, 3 * frame + 3);
    if (line) files.set(file, (files.get(file) ?? new Map()).set(line, cost));
  }
  return files;
}

function lineRows(selection, whole, costs, texts) {
  const numbers = new Set(costs.keys());
  for (const line of costs.keys()) {
    for (let near = line - CONTEXT_LINES; near <= line + CONTEXT_LINES; near++) {
      if (near in texts) numbers.add(near);
    }
  }
  const sorted = [...numbers].sort((a, b) => a - b);
  while (!costs.has(sorted.at(-1)) && !texts[sorted.at(-1)]) sorted.pop();
  const indents = sorted.map((line) => (texts[line] ?? "").search(/\S/)).filter((it) => it >= 0);
  const indent = Math.min(...indents);
  const figure = (value) => element("td", "", value ? amount(value, selection.measure) : "");
  return sorted.flatMap((line, index) => {
    const cost = costs.get(line);
    const share = cost ? shareCell(cost.total, whole) : element("td", "");
    const row = element("tr", cost ? "" : "muted", figure(cost?.own), figure(cost?.total), share);
    row.append(element("td", "muted", line), codeCell((texts[line] ?? "").slice(indent)));
    row.cost = cost?.total;
    const followsGap = index > 0 && line in texts && sorted[index - 1] < line - 1;
    return followsGap ? [noteRow("⋯", "muted"), row] : [row];
  });
}

// The indentation is padding, so that a line that wraps keeps it.
function codeCell(text) {
  const cell = element("td", "code", text.trimStart());
  cell.style.setProperty("--indent", `${Math.min(text.length - text.trimStart().length, 32)}ch`);
  return cell;
}

function noteRow(text, className) {
  const cell = Object.assign(element("td", `name ${className}`, text), { colSpan: 5, title: text });
  return element("tr", "", cell);
}
