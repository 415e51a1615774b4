// The samples that pass the filters, added up. Every view draws from one Selection.

const NO_LABEL = Symbol("the sample lacks this key");

const isParked = (labels) => labels.get("parked") === "yes";

// `value` is what is shown, and `baseline` the old value in a comparison. `weight` is the room
// that they deserve: the sum of their absolute values.
class Sums {
  constructor(size) {
    this.value = new Float64Array(size);
    this.baseline = new Float64Array(size);
    this.weight = new Float64Array(size);
  }

  add(index, value, baseline, weight) {
    this.value[index] += value;
    this.baseline[index] += baseline;
    this.weight[index] += weight;
  }

  at(index) {
    return { value: this.value[index], baseline: this.baseline[index], weight: this.weight[index] };
  }
}

class Selection {
  // `filters` has the measure, a Map of wanted labels, `parked`, `since` and `until`.
  constructor(profile, filters) {
    this.profile = profile;
    this.measure = filters.measure;
    const hidesParked = this.measure.name === "wall" && !filters.parked;
    const wanted = [...filters.labels];
    this.visibleLabels = profile.labelSets.map((labels) => !(hidesParked && isParked(labels)));
    this.wantedLabels = profile.labelSets.map(
      (labels, index) =>
        this.visibleLabels[index] &&
        wanted.every(([key, value]) => (labels.get(key) ?? NO_LABEL) === value),
    );
    this.values = new Float64Array(profile.sampleStacks.length); // what passes of each sample
    this.byStack = new Sums(profile.stackLengths.length);
    this.unfiltered = 0;
    const all = new Sums(1);
    const { sampleStacks, sampleLabels, timeline, comparison } = profile;
    for (let sample = 0; sample < sampleStacks.length; sample++) {
      const value = this.measure.values[sample];
      const baseline = comparison ? comparison.baseline[sample] : 0;
      const weight = Math.abs(value) + Math.abs(baseline);
      if (this.visibleLabels[sampleLabels[sample]]) this.unfiltered += weight;
      if (!weight || !this.wantedLabels[sampleLabels[sample]]) continue;
      const share = timeline ? this.shareBetween(sample, filters.since, filters.until) : 1;
      this.values[sample] = value * share;
      this.byStack.add(sampleStacks[sample], value * share, baseline, weight * share);
      all.add(0, value * share, baseline, weight * share);
    }
    this.all = all.at(0);
    this.stacks = profile.stackLengths
      .map((_, stack) => stack)
      .filter((stack) => this.byStack.weight[stack]);
    this.#addUpFunctions();
  }

  // A long wait is recorded about once a second, as one sample at the end of that second.
  beginning(sample) {
    const { name, values, nanoseconds } = this.measure;
    const seconds = name === "wall" ? Math.min((values[sample] * nanoseconds) / 1e9, 1) : 0;
    return Math.max(this.profile.timeline.times[sample] - seconds, 0);
  }

  shareBetween(sample, since, until) {
    const start = this.beginning(sample);
    const end = this.profile.timeline.times[sample];
    if (start >= end) return Number(since <= end && end < until);
    return Math.max(Math.min(end, until) - Math.max(start, since), 0) / (end - start);
  }

  // A function that recurs counts once in the total of each stack.
  #addUpFunctions() {
    const { starts, calls } = this.profile.stacks;
    const size = this.profile.functions.length;
    const lastSeenIn = new Int32Array(size).fill(-1);
    this.own = new Sums(size);
    this.total = new Sums(size);
    for (const stack of this.stacks) {
      const end = starts[stack + 1];
      const { value, baseline, weight } = this.byStack.at(stack);
      this.own.add(calls[end - 1], value, baseline, weight);
      for (let at = starts[stack]; at < end; at++) {
        if (lastSeenIn[calls[at]] === stack) continue;
        lastSeenIn[calls[at]] = stack;
        this.total.add(calls[at], value, baseline, weight);
      }
    }
  }

  // The user's function that costs most, with the library and native code that it calls itself.
  hottestOfUser() {
    const { stacks, functions } = this.profile;
    const isUser = Uint8Array.from(functions, (it) => it.origin === "user");
    const sums = new Float64Array(functions.length);
    for (const stack of this.stacks) {
      let at = stacks.starts[stack + 1] - 1;
      while (at >= stacks.starts[stack] && !isUser[stacks.calls[at]]) at--;
      if (at >= stacks.starts[stack]) sums[stacks.calls[at]] += this.byStack.weight[stack];
    }
    const most = sums.reduce((a, b) => Math.max(a, b), 0);
    return most ? sums.indexOf(most) : undefined;
  }

  // The sum of the stacks that have a function with a mark in `matches`.
  matching(matches) {
    const { starts, calls } = this.profile.stacks;
    const sums = new Sums(1);
    for (const stack of this.stacks) {
      let at = starts[stack];
      while (at < starts[stack + 1] && !matches[calls[at]]) at++;
      const { value, baseline, weight } = this.byStack.at(stack);
      if (at < starts[stack + 1]) sums.add(0, value, baseline, weight);
    }
    return sums.at(0);
  }

  // "worse", "better", or "" within noise: the rule of reporting/comparison.py.
  verdict({ value, baseline }) {
    const { oldQuantum, newQuantum, sigmas } = this.profile.comparison;
    const variance = Math.abs(baseline) * newQuantum + Math.abs(value) * oldQuantum;
    if (Math.abs(value - baseline) <= sigmas * Math.sqrt(variance)) return "";
    return value > baseline ? "worse" : "better";
  }

  describe(sum) {
    const now = amount(sum.value, this.measure);
    if (!this.profile.comparison) return `${now} (${percent(sum.value, this.all.weight)})`;
    const change = relative(sum.baseline, sum.value) + (this.verdict(sum) ? "" : ", within noise");
    return `${amount(sum.baseline, this.measure)} to ${now} (${change})`;
  }
}

// Marks the functions whose names contain `query`; if none does, it is tried as an expression.
function findFunctions(functions, query) {
  const lowered = query.toLowerCase();
  const matches = Uint8Array.from(functions, (it) => it.name.toLowerCase().includes(lowered));
  if (matches.includes(1)) return matches;
  try {
    const pattern = new RegExp(query, "i");
    return Uint8Array.from(functions, (it) => pattern.test(it.name));
  } catch {
    return matches;
  }
}
