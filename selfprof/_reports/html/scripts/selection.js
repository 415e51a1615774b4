// The samples that pass the filters, added up. Every view draws from one Selection.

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

const emptySum = () => ({ value: 0, baseline: 0, weight: 0 });

function grow(sum, { value, baseline, weight }) {
  sum.value += value;
  sum.baseline += baseline;
  sum.weight += weight;
  return sum;
}

// These two are for a Map of plain numbers.
const addUp = (sums, key, value) => sums.set(key, (sums.get(key) ?? 0) + value);
const largest = (sums, count) => [...sums].sort((a, b) => b[1] - a[1]).slice(0, count);

class Selection {
  constructor(profile, view) {
    const { labelSets, sampleLabels, timeline, comparison } = profile;
    this.profile = profile;
    this.view = view;
    this.level = levelOf(profile, view.detail);
    this.measure = profile.measures.findLast((it) => it.name === view.measure);
    this.isFiltered = view.labels.size > 0 || view.since > 0 || view.until < Infinity;
    const hidesParked = this.measure.name === "wall" && !view.parked;
    this.visibleLabels = labelSets.map((labels) => !(hidesParked && isParked(labels)));
    this.wantedLabels = labelSets.map((it, index) => this.visibleLabels[index] && this.passes(it));
    this.inRange = new Float64Array(sampleLabels.length); // of each sample, from 0 to 1
    this.values = new Float64Array(sampleLabels.length); // what passes of each sample
    this.wholeByLabels = new Float64Array(labelSets.length); // weights, whatever the filters
    this.rangeByLabels = new Float64Array(labelSets.length); // those within the range of time
    this.byStack = new Sums(this.level.stacks.starts.length - 1);
    this.unfiltered = 0;
    const all = new Sums(1);
    const { sampleStacks } = this.level;
    for (let sample = 0; sample < sampleLabels.length; sample++) {
      const labels = sampleLabels[sample];
      const value = this.measure.values[sample];
      const baseline = comparison ? comparison.baseline[sample] : 0;
      const weight = Math.abs(value) + Math.abs(baseline);
      const share = timeline ? this.shareBetween(sample, view.since, view.until) : 1;
      this.inRange[sample] = share;
      this.wholeByLabels[labels] += weight;
      this.rangeByLabels[labels] += weight * share;
      if (this.visibleLabels[labels]) this.unfiltered += weight;
      if (!weight || !this.wantedLabels[labels]) continue;
      this.values[sample] = value * share;
      this.byStack.add(sampleStacks[sample], value * share, baseline, weight * share);
      all.add(0, value * share, baseline, weight * share);
    }
    this.all = all.at(0);
    this.stacks = Uint32Array.from(this.byStack.weight.keys()).filter(
      (it) => this.byStack.weight[it],
    );
    this.#addUpFunctions();
  }

  // Whether a set of labels passes the filters, apart from those of some keys.
  passes(labels, ignoredKeys = []) {
    for (const [key, value] of this.view.labels) {
      if ((labels.get(key) ?? NO_LABEL) !== value && !ignoredKeys.includes(key)) return false;
    }
    return true;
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
    const { starts, calls } = this.level.stacks;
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

  // For sorting sums: the largest first or, in a comparison, the largest change beyond noise.
  order(a, b) {
    const isReal = (it) => Number(Boolean(this.profile.comparison && this.verdict(it)));
    return isReal(b) - isReal(a) || Math.abs(b.value - b.baseline) - Math.abs(a.value - a.baseline);
  }

  // The function to show first: the user's, with the library and native code that its lines call,
  // unless that is mere noise. A comparison without any real change has none.
  foremost(ownLines) {
    const ofUser = new Sums(this.profile.functions.length);
    for (const it of ownLines) ofUser.add(it.called, it.value, it.baseline, it.weight);
    for (const sums of [ofUser, this.own, this.total]) {
      const present = [...sums.weight.keys()].filter(
        (it) => sums.weight[it] && this.total.weight[it],
      );
      if (!present.length) continue;
      const best = present.reduce((a, b) => (this.order(sums.at(a), sums.at(b)) > 0 ? b : a));
      if (!this.profile.comparison || this.verdict(sums.at(best))) return best;
    }
    return undefined;
  }

  // Marks the stacks that have a function with a mark in `matches`.
  stacksWith(matches) {
    const { starts, calls } = this.level.stacks;
    return new Uint8Array(starts.length - 1).map((_, stack) => {
      let at = starts[stack];
      while (at < starts[stack + 1] && !matches[calls[at]]) at++;
      return at < starts[stack + 1];
    });
  }

  // The sum of those stacks.
  matching(matches) {
    const marks = this.stacksWith(matches);
    const found = this.stacks.filter((it) => marks[it]);
    return found.reduce((sum, it) => grow(sum, this.byStack.at(it)), emptySum());
  }

  // "worse", "better", or "" within noise: the rule of _reports/comparison.py.
  verdict({ value, baseline }) {
    const { oldQuantum, newQuantum, sigmas } = this.profile.comparison;
    const variance = Math.abs(baseline) * newQuantum + Math.abs(value) * oldQuantum;
    const lean = (newQuantum - oldQuantum) * Math.sign(value - baseline);
    const noise = sigmas * Math.sqrt(variance) + ((sigmas ** 2 - 1) / 6) * Math.max(lean, 0);
    if (Math.abs(value - baseline) <= noise) return "";
    return value > baseline ? "worse" : "better";
  }

  describe(sum) {
    const now = amount(sum.value, this.measure);
    if (!this.profile.comparison) return `${now} (${percent(sum.value, this.all.weight)})`;
    const change = relative(sum.baseline, sum.value) + (this.verdict(sum) ? "" : ", within noise");
    return `${amount(sum.baseline, this.measure)} to ${now} (${change})`;
  }
}
