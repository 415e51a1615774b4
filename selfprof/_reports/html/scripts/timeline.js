// Activity over time, on which to choose a range.

const MAX_BARS = 240;
const AXIS_HEIGHT = 15;
const MIN_DRAG = 3;

class Timeline {
  constructor(profile, filters) {
    this.profile = profile;
    this.filters = filters;
    this.seconds = profile.timeline.seconds;
    this.canvas = byId("timeline-canvas");
    this.bars = [];
    this.drag = null; // its first and latest x
    byId("timeline").hidden = false;
    byId("until").placeholder = this.seconds.toFixed(2);
    byId("since").onchange = byId("until").onchange = () => {
      filters.setRange(Number(byId("since").value), Number(byId("until").value || Infinity));
    };
    this.canvas.onpointerdown = (event) => {
      if (event.button) return;
      this.canvas.setPointerCapture(event.pointerId);
      this.drag = [event.offsetX, event.offsetX];
    };
    this.canvas.onpointermove = (event) => {
      if (!this.drag) return;
      this.drag[1] = event.offsetX;
      this.draw();
    };
    this.canvas.onpointerup = this.canvas.onpointercancel = () => {
      const range = this.#range();
      this.drag = null;
      filters.setRange(...range);
    };
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  #range() {
    if (!this.drag) return [this.filters.since, this.filters.until];
    const [left, right] = [Math.min(...this.drag), Math.max(...this.drag)];
    if (right - left < MIN_DRAG) return [0, Infinity]; // a click chooses everything
    const width = this.canvas.clientWidth;
    const time = (x) => Number(((x / width) * this.seconds).toFixed(3));
    return [Math.max(time(left), 0), right >= width ? Infinity : time(right)];
  }

  show(selection) {
    const { sampleLabels, timeline } = this.profile;
    // Bars much shorter than 0.1 s would show the beat of the sampler, not of the program.
    const count = Math.min(MAX_BARS, Math.max(20, Math.floor(this.seconds * 10)));
    this.bars = new Float64Array(count);
    const step = (this.seconds + 1e-6) / count; // so that the last sample is inside the last bar
    const barAt = (time) => Math.floor(time / step);
    timeline.times.forEach((time, sample) => {
      if (!selection.wantedLabels[sampleLabels[sample]]) return;
      for (let bar = barAt(selection.beginning(sample)); bar <= barAt(time); bar++) {
        const share = selection.shareBetween(sample, bar * step, (bar + 1) * step);
        this.bars[bar] += share * Math.abs(selection.measure.values[sample]);
      }
    });
    byId("since").value = this.filters.since || "";
    byId("until").value = this.filters.until < Infinity ? this.filters.until : "";
    this.draw();
  }

  draw() {
    const context = freshContext(this.canvas);
    const colors = colorsOf("user", "marker", "muted", "chosen");
    const width = this.canvas.clientWidth;
    const floor = this.canvas.clientHeight - AXIS_HEIGHT;
    const [since, until] = this.#range();
    const [left, right] = [since, until].map((it) => Math.min(it / this.seconds, 1) * width);
    const step = width / this.bars.length;
    const highest = Math.max(...this.bars);
    const drawBars = (color) => {
      context.fillStyle = color;
      this.bars.forEach((value, bar) => {
        const height = value && Math.max((value / highest) * (floor - 4), 1);
        context.fillRect(bar * step, floor - height, step * 0.9, height);
      });
    };
    drawBars(colors.marker);
    this.#drawAxis(context, width, floor, colors.muted);
    context.rect(left, 0, Math.max(right - left, 0), floor);
    context.clip();
    context.fillStyle = colors.chosen;
    if (since > 0 || until < Infinity) context.fill();
    drawBars(colors.user);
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
