// What ran when, on which to choose a range.

const MAX_BARS = 240;
const AXIS_HEIGHT = 15;
const MIN_DRAG = 3;
const SERIES_COLORS = [1, 2, 3, 4, 5, 6].map((it) => `series-${it}`);

class Timeline {
  constructor(profile, change) {
    this.profile = profile;
    this.seconds = profile.timeline.seconds;
    this.canvas = byId("timeline-canvas");
    // Bars much shorter than 0.1 s would show the beat of the sampler, not of the program.
    this.count = Math.min(MAX_BARS, Math.max(20, Math.floor(this.seconds * 10)));
    this.series = []; // each has a name, a colour and a value for each bar
    this.matched = null; // the same for the matches of a search
    this.drag = null; // its first and latest x
    byId("timeline").hidden = false;
    byId("until").placeholder = this.seconds.toFixed(2);
    byId("since").onchange = byId("until").onchange = () =>
      change({
        since: Number(byId("since").value),
        until: Number(byId("until").value || Infinity),
      });
    const menu = byId("color-by");
    menu.append(new Option("function", ""), ...profile.labelKeys.map((it) => new Option(it, it)));
    menu.onchange = () => change({ colorBy: menu.value });
    this.canvas.onpointerdown = (event) => {
      if (event.button) return;
      this.canvas.setPointerCapture(event.pointerId);
      this.drag = [event.offsetX, event.offsetX];
    };
    this.canvas.onpointermove = (event) => {
      if (!this.drag) return this.#hover(event);
      hideTooltip();
      this.drag[1] = event.offsetX;
      this.draw();
    };
    this.canvas.onpointerleave = hideTooltip;
    this.canvas.onpointerup = this.canvas.onpointercancel = () => {
      const [since, until] = this.#range();
      this.drag = null;
      change({ since, until });
    };
    new ResizeObserver(() => this.selection && this.draw()).observe(this.canvas);
  }

  #range() {
    if (!this.drag) return [this.selection.view.since, this.selection.view.until];
    const [left, right] = [Math.min(...this.drag), Math.max(...this.drag)];
    if (right - left < MIN_DRAG) return [0, Infinity]; // a click chooses everything
    const width = this.canvas.clientWidth;
    const time = (x) => Number(((x / width) * this.seconds).toFixed(3));
    return [Math.max(time(left), 0), right >= width ? Infinity : time(right)];
  }

  // Gives a sample's label or, without `key`, its innermost function of the user's, or its leaf.
  #namer(key) {
    const { labelSets, sampleLabels, functions } = this.profile;
    if (key) return (it) => labelText(key, labelSets[sampleLabels[it]].get(key) ?? NO_LABEL);
    const { stacks, sampleStacks } = this.selection.level;
    const names = Array.from(stacks.starts.subarray(1), (end, stack) => {
      const calls = stacks.calls.subarray(stacks.starts[stack], end);
      return functions[calls.findLast((it) => functions[it].origin === "user") ?? calls.at(-1)]
        .name;
    });
    return (sample) => names[sampleStacks[sample]];
  }

  #forEachSample(visit) {
    const { wantedLabels, measure } = this.selection;
    this.profile.sampleLabels.forEach((labels, sample) => {
      if (wantedLabels[labels] && measure.values[sample])
        visit(sample, Math.abs(measure.values[sample]));
    });
  }

  #spread(bars, sample, value) {
    const step = (this.seconds + 1e-6) / this.count; // so that the last sample is in the last bar
    const last = Math.floor(this.profile.timeline.times[sample] / step);
    for (let bar = Math.floor(this.selection.beginning(sample) / step); bar <= last; bar++) {
      bars[bar] += value * this.selection.shareBetween(sample, bar * step, (bar + 1) * step);
    }
  }

  show(selection, { since, until, colorBy }, matches) {
    this.selection = selection;
    const nameOf = this.#namer(colorBy);
    const sums = new Map();
    this.#forEachSample((sample, value) => addUp(sums, nameOf(sample), value));
    const made = (name, color) => ({ name, color, bars: new Float64Array(this.count) });
    const leaders = largest(sums, SERIES_COLORS.length);
    const byName = new Map(leaders.map(([name], at) => [name, made(name, SERIES_COLORS[at])]));
    const other = made("other", "marker");
    this.series = [...byName.values(), ...(sums.size > byName.size ? [other] : [])];
    this.matched = matches && made("matches the search", "match");
    const isMatch = matches && selection.stacksWith(matches);
    this.#forEachSample((sample, value) => {
      this.#spread((byName.get(nameOf(sample)) ?? other).bars, sample, value);
      if (isMatch?.[selection.level.sampleStacks[sample]])
        this.#spread(this.matched.bars, sample, value);
    });
    const entry = ({ name, color }) =>
      Object.assign(element("li", "", swatch(color), shorten(name, 44)), { title: name });
    byId("series").replaceChildren(...this.#entries().map(entry));
    byId("color-by").value = colorBy;
    byId("since").value = since || "";
    byId("until").value = until < Infinity ? until : "";
    this.draw();
  }

  #entries() {
    return this.matched ? [this.matched, ...this.series] : this.series;
  }

  #hover(event) {
    const bar = Math.floor((event.offsetX / this.canvas.clientWidth) * this.count);
    const [from, to] = [bar, bar + 1].map((it) => ((it * this.seconds) / this.count).toFixed(2));
    const line = ({ name, color, bars }) =>
      element("p", "", swatch(color), `${amount(bars[bar], this.selection.measure)} ${name}`);
    const present = this.#entries().filter((it) => it.bars[bar]);
    showTooltip(event, element("b", "", `${from} to ${to} s`), ...present.map(line));
  }

  draw() {
    const context = freshContext(this.canvas);
    const colors = colorsOf("marker", "muted", "chosen", "card", "match", ...SERIES_COLORS);
    const width = this.canvas.clientWidth;
    const floor = this.canvas.clientHeight - AXIS_HEIGHT;
    const [since, until] = this.#range();
    const [left, right] = [since, until].map((it) => Math.min(it / this.seconds, 1) * width);
    const step = width / this.count;
    const totals = new Float64Array(this.count);
    for (const { bars } of this.series) bars.forEach((value, bar) => (totals[bar] += value));
    const scale = (floor - 4) / Math.max(...totals);
    const drawStacked = (series) => {
      const tops = new Float64Array(this.count).fill(floor);
      for (const { color, bars } of series) {
        context.fillStyle = colors[color];
        bars.forEach((value, bar) => {
          const height = value && Math.max(value * scale, 0.5);
          context.fillRect(bar * step, (tops[bar] -= height), step * 0.9, height);
        });
      }
    };
    context.fillStyle = colors.chosen;
    if (since > 0 || until < Infinity) context.fillRect(left, 0, Math.max(right - left, 0), floor);
    context.globalAlpha = this.matched ? 0.25 : 1;
    drawStacked(this.series);
    context.globalAlpha = 1;
    if (this.matched) drawStacked([this.matched]);
    this.#drawAxis(context, width, floor, colors.muted);
    context.globalAlpha = 0.7;
    context.fillStyle = colors.card;
    context.fillRect(0, 0, left, floor);
    context.fillRect(right, 0, width - right, floor);
  }

  #drawAxis(context, width, floor, color) {
    const least = (this.seconds / width) * 80;
    const decade = 10 ** Math.floor(Math.log10(least));
    const step = [1, 2, 5, 10].map((it) => it * decade).find((it) => it >= least);
    context.fillStyle = color;
    context.font = "10px system-ui, sans-serif";
    for (let tick = 0; (tick + 0.3) * step < this.seconds; tick++) {
      const x = ((tick * step) / this.seconds) * width;
      context.fillRect(x, floor, 1, 4);
      context.fillText(`${Number((tick * step).toPrecision(6))} s`, x + 4, floor + 11);
    }
  }
}
