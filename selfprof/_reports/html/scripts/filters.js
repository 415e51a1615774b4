// The choice of measure, labels and time range.

const FIRST_KEYS = ["endpoint", "thread", "state"];
const MAX_LABEL_KEYS = 40;
const MAX_LABEL_VALUES = 2000;

class Filters {
  constructor(profile, onChange) {
    this.profile = profile;
    this.onChange = onChange;
    this.measure = profile.measures.at(-1);
    this.labels = new Map();
    this.parked = false;
    this.since = 0;
    this.until = Infinity;
    this.menus = new Map();
    if (profile.measures.length > 1) this.#addMeasureMenu();
    for (const key of this.#tellingKeys()) this.#addLabelMenu(key);
    byId("parked").onchange = (event) => {
      this.parked = event.target.checked;
      onChange();
    };
    byId("clear").onclick = () => {
      this.labels.clear();
      this.setRange(0, Infinity);
    };
  }

  setRange(since, until) {
    Object.assign(this, { since, until });
    this.onChange();
  }

  // An undefined value lets all pass.
  setLabel(key, value) {
    if (value === undefined) this.labels.delete(key);
    else this.labels.set(key, value);
    this.onChange();
  }

  // Those whose value is not the same in all samples.
  #tellingKeys() {
    const { labelSets } = this.profile;
    const keys = new Set(labelSets.flatMap((labels) => [...labels.keys()]));
    keys.delete("parked");
    const varies = (key) => labelSets.some((labels) => labels.get(key) !== labelSets[0].get(key));
    const ordered = new Set([...FIRST_KEYS, ...[...keys].sort()]);
    return [...ordered].slice(0, MAX_LABEL_KEYS).filter(varies);
  }

  #addMenu(name) {
    const menu = element("select", "");
    menu.setAttribute("aria-label", name);
    byId("filters").append(element("label", "", name, menu));
    return menu;
  }

  #addMeasureMenu() {
    const { measures } = this.profile;
    const menu = this.#addMenu("measure");
    menu.append(...measures.map((it) => new Option(it.name)));
    menu.selectedIndex = measures.length - 1;
    menu.onchange = () => {
      this.measure = measures[menu.selectedIndex];
      this.onChange();
    };
  }

  #addLabelMenu(key) {
    const menu = this.#addMenu(key);
    menu.onchange = () => this.setLabel(key, menu.selectedOptions[0].labelValue);
    this.menus.set(key, menu);
  }

  show(selection) {
    const { labelSets, sampleLabels, comparison } = this.profile;
    const weights = new Float64Array(labelSets.length);
    sampleLabels.forEach((labels, sample) => {
      const baseline = comparison ? comparison.baseline[sample] : 0;
      weights[labels] += Math.abs(this.measure.values[sample]) + Math.abs(baseline);
    });
    for (const [key, menu] of this.menus) this.#fillMenu(key, menu, weights, selection);
    this.#showParked(weights);
    const isFiltered = this.labels.size > 0 || this.since > 0 || this.until < Infinity;
    byId("clear").hidden = !isFiltered;
    const { all, unfiltered } = selection;
    const shown = comparison ? selection.describe(all) : amount(all.weight, this.measure);
    const whole = ` of ${amount(unfiltered, this.measure)} (${percent(all.weight, unfiltered)})`;
    const suffix = isFiltered && !comparison ? whole : "";
    byId("shown").textContent = `Showing ${this.measure.name}: ${shown}${suffix}`;
  }

  // Shares are of the whole profile, so that the entries keep their order while filters change.
  #fillMenu(key, menu, weights, selection) {
    const chosen = this.labels.get(key);
    const sums = new Map();
    this.profile.labelSets.forEach((labels, index) => {
      if (!weights[index] || !selection.visibleLabels[index]) return;
      const value = labels.get(key) ?? NO_LABEL;
      sums.set(value, (sums.get(value) ?? 0) + weights[index]);
    });
    const entries = new Map([...sums].sort((a, b) => b[1] - a[1]).slice(0, MAX_LABEL_VALUES));
    if (chosen !== undefined) entries.set(chosen, sums.get(chosen) ?? 0);
    menu.replaceChildren(new Option("all"));
    for (const [value, sum] of entries) {
      const name = value === NO_LABEL ? `[no ${key}]` : value;
      const text = `${name} (${percent(sum, selection.unfiltered)})`;
      const option = new Option(text, name, false, value === chosen);
      menu.append(Object.assign(option, { labelValue: value }));
    }
    menu.classList.toggle("active", chosen !== undefined);
  }

  #showParked(weights) {
    const { labelSets } = this.profile;
    const parked = weights.reduce((sum, it, index) => sum + it * isParked(labelSets[index]), 0);
    byId("parked-line").hidden = this.measure.name !== "wall" || !parked;
    byId("parked-note").textContent =
      `Show parked threads, which wait for work: ${amount(parked, this.measure)} ` +
      (this.parked ? "is included" : "is left out");
  }
}
