// The user's lines, each with what it mostly calls: _reports/lines.py, for the present selection.

const FIRST_OWN_LINES = 6;
const MIN_CALLEE_SHARE = 0.1;

// Each line is a sum that also has the weights of its functions and of its callees.
function ownLines(selection) {
  const { frames, functions } = selection.profile;
  const { starts, calls, callFrames } = selection.level.stacks;
  const isUser = marksOf(functions, "user");
  const lines = new Map();
  const lineOfFrame = new Array(frames.length / 3);
  const lineOf = (frame) => {
    const [file, line] = [frames[3 * frame + 1], frames[3 * frame + 2]];
    const key = `${file}:${line}`;
    const made = {
      value: 0,
      baseline: 0,
      weight: 0,
      file,
      line,
      functions: new Map(),
      callees: new Map(),
    };
    return lines.get(key) ?? lines.set(key, made).get(key);
  };
  const outside = emptySum();
  for (const stack of selection.stacks) {
    const sum = selection.byStack.at(stack);
    let [at, python, native, wrapper] = [starts[stack + 1] - 1];
    for (; at >= starts[stack] && !(isUser[calls[at]] && frames[3 * callFrames[at] + 2]); at--) {
      const { isTelling, origin } = functions[calls[at]];
      const isPython = origin === "library" || origin === "user";
      if (!isTelling) wrapper = isPython ? calls[at] : wrapper;
      else if (isPython) python = calls[at];
      else native = calls[at];
    }
    if (at < starts[stack]) {
      grow(outside, sum);
      continue;
    }
    const found = grow((lineOfFrame[callFrames[at]] ??= lineOf(callFrames[at])), sum);
    addUp(found.functions, calls[at], sum.weight);
    const callee = python ?? native ?? wrapper;
    if (callee !== undefined) addUp(found.callees, callee, sum.weight);
  }
  const sorted = [...lines.values()].sort((a, b) => selection.order(a, b));
  for (const it of sorted) it.called = largest(it.functions, 1)[0][0];
  return { lines: sorted, outside };
}

class OwnLines {
  constructor(profile, onChoose) {
    this.profile = profile;
    this.onChoose = onChoose;
    this.limit = FIRST_OWN_LINES;
    byId("more-own").onclick = () => {
      const isOpen = this.limit > FIRST_OWN_LINES && this.limit >= this.lines.length;
      this.limit = isOpen ? FIRST_OWN_LINES : this.limit + PAGE_ROWS;
      this.#fill();
    };
    const hasOwn = profile.functions.some((it) => it.origin === "user");
    byId("own-card").hidden = !hasOwn;
    byId("own-aligned").hidden = !profile.comparison;
    byId("no-own").hidden = hasOwn || !profile.application;
    byId("no-own-flag").textContent = `selfprof report --mine ${profile.application}`;
  }

  show(selection) {
    Object.assign(this, { selection }, ownLines(selection));
    this.#fill();
  }

  #fill() {
    const { selection, lines, limit } = this;
    const shown = lines.slice(0, limit);
    const paths = shortPaths([...new Set(shown.map((it) => this.profile.files[it.file]))]);
    const rows = shown.map((it) => this.#row(it, paths));
    const headings = [
      ...figureHeadings(selection, "Cost"),
      "Your lines",
      "",
      "What each mostly calls",
    ];
    fillTable(byId("own-lines"), headings, rows);
    const rest = lines.slice(limit).reduce(grow, emptySum());
    const words = `${counted(lines.length - shown.length, "more line")}: ${selection.describe(rest)}`;
    byId("more-own").hidden = lines.length <= FIRST_OWN_LINES;
    byId("more-own").textContent = lines.length > limit ? words : "Fewer lines";
    const outside = `Not under any line of yours: ${selection.describe(this.outside)}`;
    byId("outside").textContent = this.outside.weight ? outside : "";
    byId("own-changed").hidden = !shown.some((it) => this.profile.sources[it.file]?.changed);
  }

  #row(it, paths) {
    const { files, sources, functions } = this.profile;
    const { name } = functions[it.called];
    const place = element("td", "place", `${paths.get(files[it.file])}:${it.line}`);
    place.title = `${name} in ${files[it.file]}`;
    const text = sources[it.file]?.lines[it.line]?.trim();
    const code = element("td", text ? "source" : "source muted", text ?? name);
    const [[callee, weight] = []] = largest(it.callees, 1);
    const calls =
      weight >= MIN_CALLEE_SHARE * it.weight
        ? nameCell(functions[callee].name, "", functions[callee].origin)
        : element("td", "name");
    if (calls.firstChild && !this.profile.comparison) {
      calls.firstChild.prepend(
        element("span", "callee-share", `${Math.round((100 * weight) / it.weight)}%`),
      );
    }
    const cells = [...figureCells(this.selection, it), place, code, calls];
    code.title = code.textContent;
    return choosableRow(cells, () => this.onChoose(it.called));
  }
}

// Of each path, the shortest end that tells it from the others.
function shortPaths(paths) {
  const short = new Map();
  for (let parts = 1; short.size < paths.length; parts++) {
    const rest = paths.filter((it) => !short.has(it));
    const ends = rest.map((it) => it.split("/").slice(-parts).join("/"));
    ends.forEach((end, index) => {
      if (ends.indexOf(end) === ends.lastIndexOf(end)) short.set(rest[index], end);
    });
  }
  return short;
}
