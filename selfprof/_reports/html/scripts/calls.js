// The callers and the callees of one function.

const MAX_NEIGHBOURS = 200;
const NOBODY = -1; // the caller of a root, and the callee of a leaf

// A function's calls of itself are left out, and a neighbour counts once in each stack.
function neighbours(selection, chosen) {
  const { starts, calls } = selection.level.stacks;
  const [callers, callees] = [new Map(), new Map()];
  const add = (sums, called, stack) => {
    if (called === chosen) return;
    if (!sums.has(called)) sums.set(called, emptySum());
    const sum = sums.get(called);
    if (sum.lastSeenIn !== stack) grow(sum, selection.byStack.at(stack));
    sum.lastSeenIn = stack;
  };
  for (const stack of selection.stacks) {
    const [start, end] = [starts[stack], starts[stack + 1]];
    for (let at = start; at < end; at++) {
      if (calls[at] !== chosen) continue;
      add(callers, at > start ? calls[at - 1] : NOBODY, stack);
      add(callees, at + 1 < end ? calls[at + 1] : NOBODY, stack);
    }
  }
  return { callers, callees };
}

function showCalls(selection, chosen, onChoose) {
  byId("calls").hidden = chosen === undefined;
  if (chosen === undefined) return;
  const { functions } = selection.profile;
  const whole = selection.total.weight[chosen];
  const fill = (id, sums, nobody) => {
    const sorted = [...sums].sort((a, b) => selection.order(a[1], b[1]));
    const rows = sorted.slice(0, MAX_NEIGHBOURS).map(([called, sum]) => {
      const cells = figureCells(selection, sum, whole);
      if (called === NOBODY)
        return element("tr", "", ...cells, element("td", "name muted", nobody));
      const { name, place, origin } = functions[called];
      return choosableRow([...cells, nameCell(name, place, origin)], () => {
        onChoose(called);
        byId(id).querySelector("tr[tabindex]")?.focus({ preventScroll: true });
      });
    });
    if (sorted.length > MAX_NEIGHBOURS) {
      const rest = sorted.slice(MAX_NEIGHBOURS).map(([, sum]) => sum);
      const more = element("td", "name muted", counted(rest.length, "more function"));
      const cells = figureCells(selection, rest.reduce(grow, emptySum()), whole);
      rows.push(element("tr", "", ...cells, more));
    }
    byId(`${id}-of`).textContent = functions[chosen].name;
    fillTable(byId(id), [...figureHeadings(selection, "Total", "Of its total"), "Function"], rows);
  };
  const { callers, callees } = neighbours(selection, chosen);
  fill("callers", callers, "no caller: the stack begins here");
  fill("callees", callees, "its own code");
}
