// Memory over time, and the lines that hold it. html/memory.py makes the figures.

const BYTES = { unit: "bytes" };
const MEMORY_MEASURES = ["inuse_space", "peak_space", "alloc_space"];
// Each has its column in a point of the curve.
const CURVES = [
  { name: "resident", color: "series-2", column: 1 },
  { name: "live at its highest", color: "marker", column: 3 },
  { name: "live", color: "series-1", column: 2 },
];

const inBytes = (value) => amount(value, BYTES);

class Memory {
  constructor(profile, change) {
    const { curve, account, lines } = profile.memory;
    this.curve = curve;
    this.canvas = byId("memory-canvas");
    byId("memory").hidden = false;
    byId("memory-chart").hidden = curve.length < 2;
    byId("memory-legend").append(
      ...CURVES.map(({ name, color }) => element("li", "", swatch(color), name)),
    );
    const accountRow = ([atEnd, atPeak, words]) =>
      element("tr", "", element("td", "", atEnd), element("td", "", atPeak), nameCell(words, ""));
    if (account.length)
      fillTable(byId("resident"), ["At end", "At peak", "Resident memory"], account.map(accountRow));
    const headings = ["Live", "±", "Peak", "Allocated", "Line that allocated"];
    const rows = lines.map((it) => this.#row(it, change));
    fillTable(byId("memory-lines"), headings, rows);
    this.canvas.onpointermove = (event) => this.#hover(event);
    this.canvas.onpointerleave = hideTooltip;
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  // Choosing a line shows its function, by the first measure in which it has anything.
  #row({ name, place, origin, sizes, error, types, perMinute }, change) {
    const [live, peak, allocated] = sizes.map(inBytes);
    const figures = [live, error ? inBytes(error) : "", peak, allocated];
    const note = [perMinute && `grows by ${inBytes(perMinute)} a minute`, types, place && name];
    const cells = [
      ...figures.map((it) => element("td", "", it)),
      nameCell(place || name, note.filter(Boolean).join(" · "), perMinute ? "worse" : origin),
    ];
    const measure = MEMORY_MEASURES[sizes.findIndex(Boolean)] ?? MEMORY_MEASURES[0];
    return choosableRow(cells, () => change({ measure, chosen: name, zoom: "" }));
  }

  #seconds() {
    return this.curve.at(-1)[0] || 1;
  }

  #hover(event) {
    const seconds = (event.offsetX / this.canvas.clientWidth) * this.#seconds();
    const point = this.curve.find((it) => it[0] >= seconds) ?? this.curve.at(-1);
    const line = ({ name, color, column }) =>
      element("p", "", swatch(color), `${inBytes(point[column])} ${name}`);
    showTooltip(event, element("b", "", `at ${point[0].toFixed(2)} s`), ...CURVES.map(line));
  }

  draw() {
    if (this.curve.length < 2) return;
    const context = freshContext(this.canvas);
    const colors = colorsOf("muted", ...CURVES.map((it) => it.color));
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const top = Math.max(1, ...this.curve.flatMap((it) => it.slice(1)));
    const floor = height - AXIS_HEIGHT;
    context.lineWidth = 2;
    for (const { color, column } of CURVES) {
      context.strokeStyle = colors[color];
      context.beginPath();
      for (const point of this.curve) {
        const y = floor - (point[column] / top) * (floor - AXIS_HEIGHT);
        context.lineTo((point[0] / this.#seconds()) * width, y);
      }
      context.stroke();
    }
    context.fillStyle = colors.muted;
    context.font = "10px system-ui, sans-serif";
    context.fillRect(0, floor, width, 0.5);
    context.fillRect(0, AXIS_HEIGHT, width, 0.25);
    context.fillText(inBytes(top), 0, AXIS_HEIGHT - 4);
    context.fillText("0 s", 0, height - 3);
    context.textAlign = "right";
    context.fillText(`${this.#seconds().toFixed(2)} s`, width, height - 3);
  }
}
