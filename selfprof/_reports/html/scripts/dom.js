// Making elements. Strings only ever become text nodes, so no name can become markup.

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function swatch(colorName) {
  const made = element("span", "swatch");
  made.style.background = `var(--${colorName})`;
  return made;
}

// A cell with a percentage, and a bar of that length behind it.
function shareCell(part, whole) {
  const cell = element("td", "share", percent(part, whole));
  cell.style.setProperty("--share", whole ? percent(Math.abs(part), Math.abs(whole)) : "0%");
  return cell;
}

// Where room is short the note goes first, then the packages of a dotted name.
function nameCell(name, note, colorName) {
  const cut = isDotted(name) ? name.lastIndexOf(".", name.lastIndexOf(".") - 1) + 1 : 0;
  const parts = [
    element("span", "packages", name.slice(0, cut)),
    element("span", "", name.slice(cut)),
  ];
  const line = element("div", "", ...parts, element("span", "muted", note));
  if (colorName) line.prepend(swatch(colorName));
  return Object.assign(element("td", "name", line), { title: name });
}

// Headings are strings or `th` elements.
function fillTable(table, headings, rows) {
  const cells = headings.map((it) => (typeof it === "string" ? element("th", "", it) : it));
  const head = element("thead", "", element("tr", "", ...cells));
  const body = element("tbody", "");
  for (const row of rows) body.append(row);
  table.replaceChildren(head, body);
  const first = rows.find((it) => it.hasAttribute("tabindex"));
  if (first) first.tabIndex = 0;
}

// Tab stops at the first row of a table, and the arrow keys reach the others.
function choosableRow(cells, choose) {
  const row = element("tr", "", ...cells);
  row.tabIndex = -1;
  row.onclick = choose;
  row.onkeydown = (event) => {
    const rows = [...row.parentNode.querySelectorAll("[tabindex]")];
    if (event.key === "ArrowDown") rows[rows.indexOf(row) + 1]?.focus();
    else if (event.key === "ArrowUp") rows[rows.indexOf(row) - 1]?.focus();
    else if (event.key === "Enter" || event.key === " ") choose();
    else return;
    event.preventDefault();
  };
  return row;
}

// A canvas cannot use the style sheet's variables, so this looks up what they are now.
function colorsOf(...names) {
  const probe = document.body.appendChild(element("span", ""));
  const colors = {};
  for (const name of names) {
    probe.style.color = `var(--${name})`;
    colors[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  return colors;
}

// Clears the canvas, and returns a context that draws in CSS pixels at the screen's resolution.
function freshContext(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

function showTooltip({ clientX, clientY }, ...children) {
  const tooltip = byId("tooltip");
  tooltip.hidden = false;
  tooltip.replaceChildren(...children);
  const { offsetWidth, offsetHeight } = tooltip;
  const below = clientY + 18;
  const top = below + offsetHeight < innerHeight ? below : clientY - offsetHeight - 8;
  tooltip.style.left = `${Math.max(Math.min(clientX + 12, innerWidth - offsetWidth - 20), 0)}px`;
  tooltip.style.top = `${top}px`;
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}
