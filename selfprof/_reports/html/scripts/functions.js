// The sortable table of functions.

const PAGE_ROWS = 100;

class FunctionTable {
  constructor(profile, change, onChoose) {
    this.profile = profile;
    this.onChoose = onChoose;
    this.change = change;
    this.rows = new Map();
    byId("more").onclick = () => {
      this.limit += 10 * PAGE_ROWS;
      this.#fill();
    };
  }

  // Only the functions that have a mark in `matches`, if that is given.
  show(selection, { sort, reversed }, matches) {
    Object.assign(this, { selection, sortedBy: sort, reversed });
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
    const by = (sums, a, b) => this.selection.order(sums.at(a), sums.at(b));
    const orders = {
      Self: (a, b) => by(own, a, b) || by(total, a, b),
      Total: (a, b) => by(total, a, b) || by(own, a, b),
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
      this.change({ sort: name, reversed: this.sortedBy === name && !this.reversed });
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
    const cells = [own, total].flatMap((sums) => figureCells(this.selection, sums.at(index)));
    return choosableRow([...cells, nameCell(name, place, origin)], () => this.onChoose(index));
  }
}
