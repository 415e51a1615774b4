// Ties the views together. Whatever the reader does changes `view`, and the page follows it.

const SELECTING = ["measure", "labels", "parked", "since", "until", "detail"];
const TOGGLES = ["own", "invert", "fold"];

class Report {
  constructor(profile) {
    this.profile = profile;
    this.view = {};
    const change = (this.change = (changes, isStep = true) => {
      this.#show({ ...this.view, ...changes });
      writeAddress(profile, this.view, isStep);
    });
    const nameOf = (called) => profile.functions[called].name;
    this.choose = (called) => change({ chosen: nameOf(called) });
    showHeader(profile);
    this.filters = new Filters(profile, change);
    this.timeline = profile.timeline && new Timeline(profile, change);
    this.memory = profile.memory && new Memory(profile, change);
    this.flame = new Flame(profile, change);
    this.table = new FunctionTable(profile, change, this.choose);
    this.ownLines = new OwnLines(profile, (called) => {
      const box = this.flame.tree.heaviest(called);
      change({ chosen: nameOf(called), zoom: box ? this.flame.pathTo(box) : this.view.zoom });
    });
    this.search = new Search(profile, this.flame, change, (called, box) => {
      change(
        { chosen: nameOf(called), zoom: box ? this.flame.zoomFor(box) : this.view.zoom },
        false,
      );
      this.flame.point(box);
    });
    // A box of one shape of the graph is not in another.
    for (const id of TOGGLES) byId(id).onclick = () => change({ [id]: !this.view[id], zoom: "" });
    const prefersDark = matchMedia("(prefers-color-scheme: dark)");
    prefersDark.onchange = () => this.#redraw();
    byId("theme").onclick = () => {
      const { dataset } = document.documentElement;
      const isDark = dataset.theme ? dataset.theme === "dark" : prefersDark.matches;
      dataset.theme = isDark ? "light" : "dark";
      this.#redraw();
    };
    document.onkeydown = (event) => this.#press(event);
    onpopstate = () => this.#show(readAddress(profile));
    this.#show(readAddress(profile));
    if (profile.comparison && !this.view.zoom)
      this.flame.point(this.flame.tree.heaviest(this.chosen));
  }

  // Does only the work that the difference between two views calls for.
  #show(view) {
    const before = this.view;
    const changed = (...keys) => keys.some((key) => view[key] !== before[key]);
    this.view = view;
    if (changed(...SELECTING)) this.#select();
    const { selection, search } = this;
    if (changed(...SELECTING, ...TOGGLES)) {
      for (const id of TOGGLES) byId(id).setAttribute("aria-pressed", view[id]);
      this.flame.show(selection, this.#flameStacks(), view.invert, view.zoom);
    } else if (changed("zoom")) this.flame.zoom(view.zoom);
    if (changed(...SELECTING, ...TOGGLES, "search")) {
      search.show(selection, view);
      this.flame.highlight(search.matches);
    }
    if (changed(...SELECTING, "search", "colorBy"))
      this.timeline?.show(selection, view, search.matches);
    if (changed(...SELECTING, "search", "sort", "reversed"))
      this.table.show(selection, view, search.matches);
    if (changed(...SELECTING, "chosen")) this.#showChosen();
  }

  #select() {
    const { profile, view } = this;
    const selection = (this.selection = new Selection(profile, view));
    const folded = { ...view, detail: "folded" };
    this.ownLines.show(view.detail === "folded" ? selection : new Selection(profile, folded));
    this.filters.show(selection);
    showSplits(selection);
    showRequests(selection, this.change);
    showProcesses(selection, this.change);
    showGil(selection, this.change);
    showPauses(selection, this.change);
  }

  #flameStacks() {
    const { level } = this.selection;
    const { own, invert, fold } = this.view;
    // The inverted graph is about the callers of a leaf, so it needs them all.
    const shapes = [own && !invert && fromOwnCode, fold && withLibrariesFolded].filter(Boolean);
    const key = shapes.map((it) => it.name).join();
    return (level.shapes[key] ??= shapes.reduce(
      (it, shape) => shape(it, this.profile),
      level.stacks,
    ));
  }

  // Unless the reader picked one that is still there, it is the function that matters most.
  #showChosen() {
    const { selection } = this;
    const picked = this.profile.functions.findIndex((it) => it.name === this.view.chosen);
    const isThere = this.view.chosen && selection.total.weight[picked];
    this.chosen = isThere ? picked : selection.foremost(this.ownLines.lines);
    this.table.mark(this.chosen);
    showLines(selection, this.chosen);
    showCalls(selection, this.chosen, this.choose);
  }

  #redraw() {
    this.flame.draw();
    this.timeline?.draw();
    this.memory?.draw();
  }

  // These keys work in a menu too, where they would otherwise pick an entry by its first letter.
  #press(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.target.matches("input:not([type=checkbox])")) return;
    if (event.key === "Escape" && byId("keys").matches(":popover-open")) return;
    const actions = {
      "/": () => byId("search").select(),
      "?": () => byId("keys").togglePopover(),
      n: () => this.search.next(1),
      N: () => this.search.next(-1),
      g: () => byId("flame").focus(),
      y: () => byId("own").hidden || byId("own").click(),
      i: () => byId("invert").click(),
      f: () => byId("fold").click(),
      t: () => byId("theme").click(),
      Escape: () => this.change(this.view.zoom ? { zoom: "" } : { search: "" }),
    };
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  }
}

try {
  new Report(await loadProfile());
  document.body.setAttribute("aria-busy", "false");
} catch (error) {
  byId("notices").append(element("li", "", `This browser cannot show the report: ${error}`));
  throw error;
}
