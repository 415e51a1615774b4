// The hot lines of one function, among the source lines around them.

const CONTEXT_LINES = 2;
const MAX_HOT_LINES = 500;

function showLines(selection, chosen) {
  const panel = byId("lines");
  if (chosen === undefined) {
    const verdict = selection.profile.comparison ? "No function changed beyond noise. " : "";
    const words = `${verdict}Choose a function to see its lines, callers and callees.`;
    panel.replaceChildren(element("p", "bar muted", words));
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
    const reason = "The profile has no line numbers for it.";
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
    rows.push(...lineRows(selection, selection.total.weight[chosen], costs, source?.lines ?? {}));
  }
  const table = element("table", "wraps");
  const headings = profile.comparison ? figureHeadings(selection) : ["Self", "Total", "%"];
  fillTable(table, [...headings, "Line", ""], rows);
  if (profile.comparison) {
    about.append(
      element(
        "p",
        "muted",
        "Old lines are matched by their place in their function, and by what they call.",
      ),
    );
  }
  const scroller = panel.appendChild(element("div", "scroll", table));
  const hottest = rows.reduce((a, b) => ((b.cost ?? 0) > (a.cost ?? 0) ? b : a));
  const overflow = hottest.offsetTop + 3 * hottest.offsetHeight - scroller.clientHeight;
  if (overflow > 0) scroller.scrollTop = overflow + scroller.clientHeight / 3;
}

// For each file, for each line, its own and total cost.
function lineCosts(selection, chosen) {
  const { frames } = selection.profile;
  const { starts, calls, callFrames } = selection.level.stacks;
  const byFrame = new Map();
  for (const stack of selection.stacks) {
    const end = starts[stack + 1];
    for (let at = starts[stack]; at < end; at++) {
      if (calls[at] !== chosen) continue;
      let cost = byFrame.get(callFrames[at]);
      if (!cost)
        byFrame.set(callFrames[at], (cost = { own: 0, total: emptySum(), lastSeenIn: -1 }));
      if (at === end - 1) cost.own += selection.byStack.value[stack];
      if (cost.lastSeenIn !== stack) grow(cost.total, selection.byStack.at(stack));
      cost.lastSeenIn = stack;
    }
  }
  const files = new Map();
  const hottest = [...byFrame]
    .sort((a, b) => b[1].total.weight - a[1].total.weight)
    .slice(0, MAX_HOT_LINES);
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
  const figures = (cost) => {
    if (!cost) return [0, 1, 2].map(() => element("td", ""));
    const own = element("td", "", cost.own ? amount(cost.own, selection.measure) : "");
    const cells = figureCells(selection, cost.total, whole);
    return selection.profile.comparison ? cells : [own, ...cells];
  };
  return sorted.flatMap((line, index) => {
    const cost = costs.get(line);
    const row = element("tr", cost ? "" : "muted", ...figures(cost));
    row.append(element("td", "number muted", line), codeCell((texts[line] ?? "").slice(indent)));
    row.cost = cost && Math.abs(cost.total.value - cost.total.baseline);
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
