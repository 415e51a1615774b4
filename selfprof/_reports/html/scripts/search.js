// Finding functions, and going from one match to the next.

// Marks the functions whose name, file or library contains `query`. If there is none, it is tried
// as an expression. Directories above a package count only if `query` has a slash.
function findFunctions(functions, query) {
  const lowered = query.toLowerCase();
  const short = (path) => (query.includes("/") ? path : path.replace(/.*-packages\/|.*\//, ""));
  const texts = functions.map((it) => [it.name, short(it.filename), short(it.library)]);
  const marks = (test) => Uint8Array.from(texts, (its) => its.some((it) => it && test(it)));
  const matches = marks((it) => it.toLowerCase().includes(lowered));
  if (matches.includes(1)) return matches;
  try {
    const pattern = new RegExp(query, "i");
    return marks((it) => pattern.test(it));
  } catch {
    return matches;
  }
}

class Search {
  constructor(profile, flame, change, onChoose) {
    Object.assign(this, { profile, flame, onChoose, matches: null });
    const field = byId("search");
    field.oninput = () => change({ search: field.value }, !this.view.search);
    field.onkeydown = (event) => {
      if (event.key === "ArrowDown") byId("flame").focus();
      if (event.key === "Enter") this.next(event.shiftKey ? -1 : 1);
    };
    byId("next").onclick = () => this.next(1);
  }

  show(selection, view) {
    const query = view.search.trim().replace(/\s+/g, " ");
    Object.assign(this, { selection, view, stops: null, at: -1 });
    if (query !== this.query)
      this.matches = query ? findFunctions(this.profile.functions, query) : null;
    this.query = query;
    if (byId("search").value !== view.search) byId("search").value = view.search;
    const matched = this.matches && selection.matching(this.matches);
    byId("matched").textContent = matched ? `Matched ${selection.describe(matched)}` : "";
    byId("next").hidden = !matched?.weight;
    byId("next").textContent = "Next";
  }

  // The widest boxes come first, and then the functions whose boxes are tiny or inside those.
  #findStops() {
    const { matches, selection } = this;
    const boxes = this.flame.boxesOf(matches);
    const drawn = new Set(boxes.map((it) => it.called));
    const { weight } = selection.total;
    const rest = [...matches.keys()].filter((it) => matches[it] && weight[it] && !drawn.has(it));
    return [...boxes, ...rest.sort((a, b) => weight[b] - weight[a]).map((called) => ({ called }))];
  }

  next(step) {
    const stops = this.matches ? (this.stops ??= this.#findStops()) : [];
    if (!stops.length) return;
    this.at =
      this.at < 0 && step < 0 ? stops.length - 1 : (this.at + step + stops.length) % stops.length;
    const stop = stops[this.at];
    const box = stop.parent ? stop : this.flame.tree.heaviest(stop.called);
    byId("next").textContent = `Next (${this.at + 1} of ${stops.length})`;
    this.onChoose(stop.called, box);
  }
}
