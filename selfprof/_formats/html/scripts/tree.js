// The call tree, grown only where it is looked at.
//
// A node owns a run of `order`: the stacks that pass through it. Finding its children sorts that
// run by the next function, so the cost follows what is on the screen, not the size of the tree.

const ROOT = -1;

class Tree {
  constructor(selection, stacks, inverted) {
    this.sums = selection.byStack;
    this.stacks = stacks;
    this.inverted = inverted;
    this.order = selection.stacks.slice();
    this.root = { ...this.#node(ROOT, null), ...selection.all, count: this.order.length };
  }

  #node(called, parent) {
    const depth = parent ? parent.depth + 1 : 0;
    const sums = { value: 0, baseline: 0, weight: 0 };
    return { called, parent, depth, children: null, left: 0, first: 0, count: 0, ...sums };
  }

  // Heaviest first. `left` is where a child begins, in the unit of weights.
  children(node) {
    if (node.children) return node.children;
    const { starts, calls } = this.stacks;
    const { value, baseline, weight } = this.sums;
    const run = this.order.slice(node.first, node.first + node.count);
    const byFunction = new Map();
    const owners = new Array(run.length);
    for (let index = 0; index < run.length; index++) {
      const stack = run[index];
      if (node.depth >= starts[stack + 1] - starts[stack]) continue;
      const at = this.inverted ? starts[stack + 1] - 1 - node.depth : starts[stack] + node.depth;
      let child = byFunction.get(calls[at]);
      if (!child) byFunction.set(calls[at], (child = this.#node(calls[at], node)));
      child.count++;
      child.value += value[stack];
      child.baseline += baseline[stack];
      child.weight += weight[stack];
      owners[index] = child;
    }
    node.children = [...byFunction.values()].sort((a, b) => b.weight - a.weight);
    let { left, first } = node;
    for (const child of node.children) {
      child.left = left;
      left += child.weight;
      child.first = first += child.count; // its end for now: it is filled backwards
    }
    for (let index = 0; index < run.length; index++) {
      if (owners[index]) this.order[--owners[index].first] = run[index];
    }
    return node.children;
  }

  // For each depth, from left to right: the callers of `top`, itself, and what is wide enough below.
  rows(top, minWeight) {
    const rows = ancestry(top).map((node) => [node]);
    for (;;) {
      const row = [];
      for (const node of rows.at(-1)) {
        for (const child of this.children(node)) {
          if (child.weight < minWeight) break;
          row.push(child);
        }
      }
      if (!row.length) return rows;
      rows.push(row);
    }
  }

  // The node that has the same callers as one of another tree, or the nearest above it.
  counterpart(other) {
    let node = this.root;
    for (const { called } of ancestry(other).slice(1)) {
      const child = this.children(node).find((it) => it.called === called);
      if (!child) break;
      node = child;
    }
    return node;
  }
}

function ancestry(node) {
  const path = [];
  for (; node; node = node.parent) path.push(node);
  return path.reverse();
}
