// The menus of measure, frames and labels, and what they leave.

const MAX_LABEL_VALUES = 2000;

const labelText = (key, value) => (value === NO_LABEL ? `[no ${key}]` : value);

// An undefined value lets all pass.
function withLabel(view, key, value) {
  const labels = new Map(view.labels);
  if (value === undefined) labels.delete(key);
  else labels.set(key, value);
  return { labels };
}

class Filters {
  constructor(profile, change) {
    this.profile = profile;
    this.menus = new Map();
    if (profile.measures.length > 1) {
      this.measureMenu = this.#addMenu("measure", (menu) => change({ measure: menu.value }));
      this.measureMenu.append(...profile.measures.map((it) => new Option(it.name, it.name)));
    }
    if (profile.hasPython && (profile.levels.all || profile.functions.some((it) => it.library))) {
      this.detailMenu = this.#addMenu("frames", (menu) => change({ detail: menu.value }));
      this.detailMenu.append(...Object.entries(DETAILS).map(([it, text]) => new Option(text, it)));
    }
    for (const key of profile.labelKeys) {
      const choose = (menu) =>
        change(withLabel(this.view, key, menu.selectedOptions[0].labelValue));
      this.menus.set(key, this.#addMenu(key, choose));
    }
    byId("parked").onchange = (event) => change({ parked: event.target.checked });
    byId("clear").onclick = () => change({ labels: new Map(), since: 0, until: Infinity });
  }

  #addMenu(name, onChange) {
    const menu = element("select", "");
    menu.setAttribute("aria-label", name);
    menu.onchange = () => onChange(menu);
    byId("filters").append(element("label", "", name, menu));
    return menu;
  }

  show(selection) {
    const { view, measure, all, unfiltered, isFiltered } = selection;
    const { comparison } = this.profile;
    this.view = view;
    if (this.measureMenu) this.measureMenu.value = view.measure;
    if (this.detailMenu) this.detailMenu.value = view.detail;
    for (const [key, menu] of this.menus) this.#fillMenu(key, menu, selection);
    this.#showParked(selection);
    byId("clear").hidden = !isFiltered;
    // A menu has room for only the start of a long value.
    const wanted = [...view.labels].map(([key, it]) => `${key}: ${labelText(key, it)}`);
    byId("wanted").replaceChildren(...wanted.map((it) => element("li", "", it)));
    const shown = comparison ? selection.describe(all) : amount(all.weight, measure);
    const whole = ` of ${amount(unfiltered, measure)} (${percent(all.weight, unfiltered)})`;
    const suffix = isFiltered && !comparison ? whole : "";
    byId("shown").textContent = `Showing ${measure.name}: ${shown}${suffix}`;
  }

  // Shares are of what the other filters leave. The order is that of the whole profile, so that
  // the entries stay where they are.
  #fillMenu(key, menu, selection) {
    const chosen = this.view.labels.get(key);
    const [sums, wholes] = [new Map(), new Map()];
    let left = 0;
    this.profile.labelSets.forEach((labels, index) => {
      if (!selection.wholeByLabels[index] || !selection.visibleLabels[index]) return;
      const value = labels.get(key) ?? NO_LABEL;
      const weight = selection.passes(labels, [key]) ? selection.rangeByLabels[index] : 0;
      addUp(wholes, value, selection.wholeByLabels[index]);
      addUp(sums, value, weight);
      left += weight;
    });
    const values = new Set(largest(wholes, MAX_LABEL_VALUES).map(([value]) => value));
    if (chosen !== undefined) values.add(chosen);
    menu.replaceChildren(new Option("all"));
    for (const value of values) {
      const name = labelText(key, value);
      const text = `${name} (${percent(sums.get(value) ?? 0, left)})`;
      const option = new Option(text, name, false, value === chosen);
      menu.append(Object.assign(option, { labelValue: value }));
    }
    menu.classList.toggle("active", chosen !== undefined);
  }

  #showParked(selection) {
    const { labelSets } = this.profile;
    const { view, measure, rangeByLabels } = selection;
    const counts = (labels) => isParked(labels) && selection.passes(labels);
    const parked = labelSets.reduce((sum, it, index) => sum + counts(it) * rangeByLabels[index], 0);
    byId("parked").checked = view.parked;
    byId("parked-line").hidden = measure.name !== "wall" || !labelSets.some(isParked);
    byId("parked-note").textContent =
      `Show parked threads, which wait for work: ${amount(parked, measure)} ` +
      (view.parked ? "is included" : "is left out");
  }
}
