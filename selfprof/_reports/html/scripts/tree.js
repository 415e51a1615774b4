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
    this.outside = selection.profile.frames[3 * selection.profile.spareFrames.outside];
    this.order = selection.stacks.slice();
    this.root = Object.assign(this.#node(ROOT, null), selection.all, { count: this.order.length });
  }

  #node(called, parent) {
    const depth = parent ? parent.depth + 1 : 0;
    return {
      called,
      parent,
      depth,
      children: null,
      left: 0,
      first: 0,
      count: 0,
      value: 0,
      baseline: 0,
      weight: 0,
    };
  }

  // Heaviest first, but the user's code before the rest. `left` is where a child begins, in the unit of weights.
  children(node) {
    if (node.children) return node.children;
    const byFunction = new Map();
    const stretches = this.#stretches(node);
    for (const { called, from, to } of stretches) {
      if (!byFunction.has(called)) byFunction.set(called, this.#node(called, node));
      byFunction.get(called).count += to - from;
    }
    this.#arrange(node, stretches, byFunction);
    for (const child of byFunction.values()) this.#addUp(child);
    node.children = [...byFunction.values()].sort(
      (a, b) => (a.called === this.outside) - (b.called === this.outside) || b.weight - a.weight,
    );
    let { left } = node;
    for (const child of node.children) {
      child.left = left;
      left += child.weight;
    }
    return node.children;
  }

  // Parts of the node's run that go on to the same function. Stacks come sorted, so these are long.
  #stretches({ first, count, depth }) {
    const { order, inverted } = this;
    const { starts, calls } = this.stacks;
    const stretches = [];
    let last = { called: ROOT, from: 0, to: 0 };
    for (let at = first; at < first + count; at++) {
      const start = starts[order[at]];
      const end = starts[order[at] + 1];
      if (depth >= end - start) continue;
      const called = calls[inverted ? end - 1 - depth : start + depth];
      if (called === last.called && at === last.to) last.to++;
      else stretches.push((last = { called, from: at, to: at + 1 }));
    }
    return stretches;
  }

  // Gives each child its run. Where no function comes up twice, nothing has to move.
  #arrange(node, stretches, byFunction) {
    if (stretches.length === byFunction.size) {
      for (const { called, from } of stretches) byFunction.get(called).first = from;
      return;
    }
    const run = this.order.slice(node.first, node.first + node.count);
    let end = node.first;
    for (const child of byFunction.values()) child.first = end += child.count; // filled backwards
    for (const { called, from, to } of stretches.reverse()) {
      const child = byFunction.get(called);
      for (let at = to - 1; at >= from; at--) this.order[--child.first] = run[at - node.first];
    }
  }

  #addUp(node) {
    const { parent, first, count } = node;
    let { value, baseline, weight } = parent;
    if (count < parent.count) {
      value = baseline = weight = 0;
      for (const stack of this.order.subarray(first, first + count)) {
        value += this.sums.value[stack];
        baseline += this.sums.baseline[stack];
        weight += this.sums.weight[stack];
      }
    }
    Object.assign(node, { value, baseline, weight });
  }

  // For each depth, from left to right: the callers of `top`, itself, and what is wide enough below.
  rows(top, minWeight) {
    const rows = ancestry(top).map((node) => [node]);
    for (;;) {
      const row = [];
      for (const node of rows.at(-1)) {
        for (const child of this.children(node)) {
          if (child.weight >= minWeight) row.push(child);
        }
      }
      if (!row.length) return rows;
      rows.push(row);
    }
  }

  // A heavy node of this function: at each step, the way that most of its stacks take.
  heaviest(wanted) {
    const { starts, calls } = this.stacks;
    let stacks = this.order.filter((it) =>
      calls.subarray(starts[it], starts[it + 1]).includes(wanted),
    );
    let node = this.root;
    while (stacks.length && node.called !== wanted) {
      const { depth } = node;
      const next = (it) => calls[this.inverted ? starts[it + 1] - 1 - depth : starts[it] + depth];
      const weights = new Map();
      for (const stack of stacks) addUp(weights, next(stack), this.sums.weight[stack]);
      const [[called]] = largest(weights, 1);
      stacks = stacks.filter((it) => next(it) === called);
      node = this.children(node).find((it) => it.called === called);
    }
    return node.parent ? node : undefined;
  }
}

function ancestry(node) {
  const path = [];
  for (; node; node = node.parent) path.push(node);
  return path.reverse();
}
