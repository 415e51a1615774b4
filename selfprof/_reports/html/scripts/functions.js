// The sortable table of functions.

const PAGE_ROWS = 100;

class FunctionTable {
  constructor(profile, onChoose) {
    this.profile = profile;
    this.onChoose = onChoose;
    this.sortedBy = "Self";
    this.reversed = false;
    this.rows = new Map();
    byId("more").onclick = () => {
      this.limit += 10 * PAGE_ROWS;
      this.#fill();
    };
  }

  // Only the functions that have a mark in `matches`, if that is given.
  show(selection, matches) {
    this.selection = selection;
    this.limit = PAGE_ROWS;
    this.order = [...this.profile.functions.keys()].filter(
      (index) => selection.total.weight[index] && (!matches || matches[index]),
    );
    this.#sort();
  }

  mark(chosen) {
    this.rows.get(this.chosen)?.removeAttribute("aria-current");
    this.chosen = chosen;
    this.rows.get(chosen)?.setAttribute("aria-current", "true");
  }

  #sort() {
    const { functions } = this.profile;
    const { own, total } = this.selection;
    // Without a comparison the baseline is 0, so this is the value itself.
    const size = (sums, index) => Math.abs(sums.value[index] - sums.baseline[index]);
    const orders = {
      Self: (a, b) => size(own, b) - size(own, a) || size(total, b) - size(total, a),
      Total: (a, b) => size(total, b) - size(total, a) || size(own, b) - size(own, a),
      Function: (a, b) => (functions[a].name < functions[b].name ? -1 : 1),
    };
    this.order.sort(orders[this.sortedBy]);
    if (this.reversed) this.order.reverse();
    this.#fill();
  }

  #fill() {
    const shown = this.order.slice(0, this.limit);
    this.rows = new Map(shown.map((index) => [index, this.#row(index)]));
    const headings = ["Self", "Total", "Function"].map((name) => this.#heading(name));
    fillTable(byId("functions"), headings, [...this.rows.values()]);
    this.mark(this.chosen);
    byId("more").hidden = shown.length === this.order.length;
    byId("more").textContent = counted(this.order.length - shown.length, "more function");
  }

  #heading(name) {
    const isName = name === "Function";
    const words = this.profile.comparison && !isName ? `${name}: old, new, change` : name;
    const button = element("button", "", words);
    button.id = `sort-${name.toLowerCase()}`;
    button.onclick = () => {
      this.reversed = this.sortedBy === name && !this.reversed;
      this.sortedBy = name;
      this.#sort();
      byId(button.id).focus(); // its successor
    };
    const heading = element("th", "", button);
    if (!isName) heading.colSpan = this.profile.comparison ? 3 : 2;
    if (this.sortedBy === name) {
      heading.setAttribute("aria-sort", isName === this.reversed ? "descending" : "ascending");
    }
    return heading;
  }

  #row(index) {
    const { name, place, origin } = this.profile.functions[index];
    const { own, total } = this.selection;
    const cells = [own, total].flatMap((sums) => this.#figures(sums.at(index)));
    return choosableRow([...cells, nameCell(name, place, origin)], () => this.onChoose(index));
  }

  #figures(sum) {
    const { measure, all } = this.selection;
    const now = element("td", "", amount(sum.value, measure));
    if (!this.profile.comparison) return [now, shareCell(sum.value, all.weight)];
    const verdict = this.selection.verdict(sum);
    const words = (verdict ? "" : "~ ") + relative(sum.baseline, sum.value);
    const change = element("td", verdict || "muted", words);
    if (!verdict) change.title = "within sampling noise";
    return [element("td", "", amount(sum.baseline, measure)), now, change];
  }
}
