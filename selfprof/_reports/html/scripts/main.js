// Ties the views together.

class Report {
  constructor(profile) {
    this.profile = profile;
    showHeader(profile);
    this.filters = new Filters(profile, () => this.#select());
    this.timeline = profile.timeline && new Timeline(profile, this.filters);
    this.flame = new Flame(profile, (chosen) => this.#choose(chosen));
    this.table = new FunctionTable(profile, (chosen) => this.#choose(chosen));
    byId("search").oninput = () => this.#search();
    byId("invert").onclick = byId("fold").onclick = ({ target }) => {
      target.setAttribute("aria-pressed", !isPressed(target.id));
      this.#showFlame();
    };
    const prefersDark = matchMedia("(prefers-color-scheme: dark)");
    prefersDark.onchange = () => this.#redraw();
    byId("theme").onclick = () => {
      const { dataset } = document.documentElement;
      const isDark = dataset.theme ? dataset.theme === "dark" : prefersDark.matches;
      dataset.theme = isDark ? "light" : "dark";
      this.#redraw();
    };
    document.onkeydown = (event) => this.#press(event);
    this.#select();
  }

  #select() {
    this.selection = new Selection(this.profile, this.filters);
    this.filters.show(this.selection);
    this.timeline?.show(this.selection);
    showGil(this.selection, this.filters);
    this.#showFlame();
    this.#search();
    const remains = this.selection.total.weight[this.chosen];
    this.#choose(remains ? this.chosen : (this.selection.hottestOfUser() ?? this.table.order[0]));
  }

  #showFlame() {
    const stacks = isPressed("fold")
      ? (this.folded ??= foldedStacks(this.profile))
      : this.profile.stacks;
    this.flame.show(this.selection, stacks, isPressed("invert"));
  }

  #search() {
    const query = byId("search").value;
    const matches = query ? findFunctions(this.profile.functions, query) : null;
    const matched = matches && this.selection.describe(this.selection.matching(matches));
    byId("matched").textContent = matches ? `Matched ${matched}` : "";
    this.flame.highlight(matches);
    this.table.show(this.selection, matches);
  }

  #choose(chosen) {
    this.chosen = chosen;
    this.table.mark(chosen);
    showLines(this.selection, chosen);
  }

  #redraw() {
    this.flame.draw();
    this.timeline?.draw();
  }

  #press(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.target.id === "search" && event.key === "Enter") byId("flame").focus();
    if (event.target.matches("select, input:not([type=checkbox])")) return;
    if (event.key === "Escape" && byId("keys").matches(":popover-open")) return;
    const actions = {
      "/": () => byId("search").select(),
      "?": () => byId("keys").togglePopover(),
      g: () => byId("flame").focus(),
      i: () => byId("invert").click(),
      f: () => byId("fold").click(),
      t: () => byId("theme").click(),
      Escape: () => {
        if (this.flame.isZoomed) return this.flame.reset();
        byId("search").value = "";
        this.#search();
      },
    };
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  }
}

const isPressed = (id) => byId(id).getAttribute("aria-pressed") === "true";

try {
  new Report(await loadProfile());
  document.body.setAttribute("aria-busy", "false");
} catch (error) {
  byId("notices").append(element("li", "", `This browser cannot show the report: ${error}`));
  throw error;
}
