// Amounts and names, worded as _reports/words.py words them.

const TIME_STEPS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "us"],
];
const BYTE_STEPS = [
  [2 ** 40, "TiB"],
  [2 ** 30, "GiB"],
  [2 ** 20, "MiB"],
  [2 ** 10, "KiB"],
];
const DECIMALS = [0, 1, 2].map(
  (n) => new Intl.NumberFormat("en-US", { minimumFractionDigits: n, maximumFractionDigits: n }),
);

function amount(value, measure) {
  if (value === 0) return "0";
  if (measure.nanoseconds) return scaled(value * measure.nanoseconds, TIME_STEPS, "ns");
  if (measure.unit === "bytes") return scaled(value, BYTE_STEPS, "B");
  return DECIMALS[0].format(value);
}

function scaled(value, steps, smallest) {
  for (const [size, symbol] of steps) {
    const magnitude = Math.abs(value / size);
    if (magnitude >= 0.9995) {
      const decimals = symbol === "s" || magnitude < 9.995 ? 2 : Number(magnitude < 99.95);
      return `${DECIMALS[decimals].format(value / size)} ${symbol}`;
    }
  }
  return `${Math.round(value)} ${smallest}`;
}

function percent(part, whole) {
  return whole ? `${((100 * part) / whole).toFixed(1)}%` : "-";
}

function counted(count, noun) {
  return `${DECIMALS[0].format(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function relative(old, now) {
  if (!old) return now ? "new" : "0%";
  if (!now) return "gone";
  return `${now >= old ? "+" : ""}${DECIMALS[1].format((100 * (now - old)) / Math.abs(old))}%`;
}

const isDotted = (name) => /^[\w.<>]+(:\d+)?$/.test(name);

// Of a C++ signature, the qualified name with "<…>" and "(…)". Other names stay.
function withoutArguments(name) {
  let [outer, depth] = ["", 0];
  for (const character of name) {
    if (">)".includes(character)) depth--;
    if (depth === 0) outer += "<(".includes(character) ? `${character}…` : character;
    if ("<(".includes(character)) depth++;
  }
  return (depth === 0 && outer.match(/(?<![^ ])[^ ]+\(…\)(?=[ a-z&]*$)/)?.[0]) || name;
}

// At most `room` characters. A dotted name loses its leading packages first.
function shorten(name, room) {
  if (name.length <= room) return name;
  name = withoutArguments(name);
  if (name.length <= room) return name;
  if (isDotted(name)) {
    const dot = name.indexOf(".", name.length - room);
    if (dot >= 0) return `…${name.slice(dot + 1)}`;
    name = name.slice(name.lastIndexOf(".") + 1);
  }
  return `${name.slice(0, room - 1)}…`;
}
