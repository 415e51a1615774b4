// The flame graph, root at the top. Only the rows in view are drawn, so depth costs nothing.

const ROW = 18;
const MIN_BOX = 0.5;
const MIN_NAMED_BOX = 30;
const MIN_ROWS = 8;
const MAX_SCREEN_SHARE = 0.56;

class Flame {
  constructor(profile, change) {
    this.profile = profile;
    this.change = change;
    this.view = byId("flame");
    this.canvas = byId("flame-canvas");
    this.matches = null;
    this.tree = null;
    this.view.onscroll = () => this.draw();
    this.view.onkeydown = (event) => this.#press(event);
    this.canvas.onpointermove = (event) => this.#hover(event);
    this.canvas.onpointerleave = hideTooltip;
    this.canvas.onclick = (event) => {
      const node = this.#nodeAt(event);
      if (node) this.#zoomTo(node);
    };
    byId("reset").onclick = () => change({ zoom: "" });
    new ResizeObserver(() => this.tree && this.#layOut()).observe(this.view);
  }

  show(selection, stacks, inverted, path) {
    this.selection = selection;
    this.tree = new Tree(selection, stacks, inverted);
    this.view.style.height ||= `${this.#rowsNeeded() * ROW + 2}px`;
    this.zoom(path);
  }

  // Thin towers, such as those of imports, do not earn the graph more of the screen.
  #rowsNeeded() {
    const rows = this.tree.rows(this.tree.root, this.tree.root.weight / 100).length + 2;
    return Math.max(Math.min(rows, Math.floor((innerHeight * MAX_SCREEN_SHARE) / ROW)), MIN_ROWS);
  }

  highlight(matches) {
    this.matches = matches;
    this.draw();
  }

  // A path outlasts a change of filters. It leads as far as its boxes are still there.
  zoom(path) {
    this.top = this.tree.root;
    for (const step of path ? path.split(".") : []) {
      const child = this.tree.children(this.top).find((it) => this.#digest(it) === step);
      if (!child) break;
      this.top = child;
    }
    this.cursor = this.top;
    this.#layOut();
    if (this.top.parent) this.#scrollTo(this.top);
    else this.#skipTrunk();
  }

  pathTo(node) {
    return ancestry(node)
      .slice(1)
      .map((it) => this.#digest(it))
      .join(".");
  }

  #digest(node) {
    return digest(this.#function(node).name);
  }

  // The least zoom at which a box is wide enough to be seen.
  zoomFor(node) {
    const isSeen = (top) => (node.weight / top.weight) * this.view.clientWidth >= MIN_NAMED_BOX;
    return this.pathTo(ancestry(node).find(isSeen) ?? node);
  }

  // The marked boxes of the whole graph, widest first, without those inside another.
  boxesOf(matches) {
    const { root } = this.tree;
    const boxes = this.tree.rows(root, (MIN_BOX * root.weight) / this.view.clientWidth).flat();
    const covered = new Set();
    for (const it of boxes) {
      if (covered.has(it.parent) || matches[it.parent?.called]) covered.add(it);
    }
    const found = boxes.filter((it) => matches[it.called] && !covered.has(it));
    return found.sort((a, b) => b.weight - a.weight);
  }

  #zoomTo(node) {
    this.change({ zoom: this.pathTo(node), ...this.#choice(node) });
    this.point(node);
  }

  #choice(node) {
    const isReal = node.parent && this.selection.total.weight[node.called];
    return isReal ? { chosen: this.#function(node).name } : {};
  }

  #layOut() {
    this.scale = this.view.clientWidth / (this.top.weight || 1);
    this.rows = this.tree.rows(this.top, MIN_BOX / this.scale);
    this.canvas.style.height = `${this.view.clientHeight}px`;
    byId("flame-extent").style.height = `${this.rows.length * ROW}px`;
    byId("reset").disabled = !this.top.parent;
    this.draw();
  }

  // A server's stacks begin with dozens of frames that they all share. Start below those.
  #skipTrunk() {
    const fork = this.rows.findIndex(([node]) => node.weight < 0.8 * this.top.weight);
    const depth = fork < 0 ? this.rows.length : fork;
    const isFarDown = depth * ROW > this.view.clientHeight / 2;
    this.view.scrollTop = isFarDown && !this.tree.inverted ? (depth - 3) * ROW : 0;
    if (this.view.scrollTop) [this.cursor] = this.rows[depth - 1];
    this.draw();
  }

  #function(node) {
    if (node.called === ROOT) return { name: "all", origin: "marker", place: "", path: "" };
    return this.profile.functions[node.called];
  }

  #extent(node) {
    if (node.depth <= this.top.depth) return [0, this.view.clientWidth];
    return [(node.left - this.top.left) * this.scale, node.weight * this.scale];
  }

  draw() {
    const context = freshContext(this.canvas);
    const colors = colorsOf("text", "match", ...Object.keys({ ...ORIGIN_NAMES, ...VERDICT_NAMES }));
    context.font = getComputedStyle(this.canvas).font;
    const advance = context.measureText("m").width;
    const { scrollTop, clientHeight } = this.view;
    const inView = this.rows.slice(scrollTop / ROW, (scrollTop + clientHeight) / ROW + 1);
    for (const node of inView.flat()) {
      const [x, width] = this.#extent(node);
      const y = node.depth * ROW - scrollTop;
      const [color, opacity] = this.#paint(node);
      context.globalAlpha = opacity * (node.depth < this.top.depth ? 0.45 : 1);
      context.fillStyle = colors[color];
      context.fillRect(x, y, width - Math.min(1, width / 4), ROW - 1);
      context.globalAlpha = 1;
      context.fillStyle = context.strokeStyle = colors.text;
      const room = Math.floor((width - 6) / advance);
      if (room >= 4) {
        const name = this.tree.root.weight ? this.#function(node).name : "No samples.";
        context.fillText(shorten(name, room), x + 3, y + ROW - 5, width - 6);
      }
      if (node === this.cursor && node.parent)
        context.strokeRect(x + 0.5, y + 0.5, width - 2, ROW - 2);
    }
    this.#showStatus();
  }

  #showStatus() {
    const { scrollTop, clientHeight } = this.view;
    const above = Math.round(scrollTop / ROW);
    const below = this.rows.length - Math.round((scrollTop + clientHeight) / ROW);
    const beyond = [
      [above, "above"],
      [below, "below"],
    ].filter(([rows]) => rows > 0);
    byId("beyond").textContent = beyond
      .map(([n, side]) => `${counted(n, "row")} ${side}`)
      .join(", ");
    const { name, place } = this.#function(this.cursor);
    const words = [name, this.selection.describe(this.cursor), place];
    const text = words.filter(Boolean).join(" · ");
    if (byId("frame").textContent !== text) byId("frame").textContent = text; // it is read aloud
  }

  // The name of a colour, and its opacity.
  #paint(node) {
    if (this.matches?.[node.called]) return ["match", 1];
    const dimming = this.matches ? 0.4 : 1;
    if (!this.profile.comparison) {
      const tint = (Math.abs(node.called * 7) % 5) * 0.05; // tells neighbours apart
      return [this.#function(node).origin, dimming * (1 - tint)];
    }
    const verdict = this.selection.verdict(node);
    const strength = 0.35 + (0.65 * Math.abs(node.value - node.baseline)) / node.weight;
    return verdict ? [verdict, dimming * strength] : ["marker", dimming * 0.7];
  }

  #nodeAt({ offsetX, offsetY }) {
    return this.rows[Math.floor((offsetY + this.view.scrollTop) / ROW)]?.find((node) => {
      const [x, width] = this.#extent(node);
      return x <= offsetX && offsetX < x + width;
    });
  }

  #hover(event) {
    const node = this.#nodeAt(event);
    this.canvas.style.cursor = node ? "pointer" : "";
    if (!node) return hideTooltip();
    const { name, path } = this.#function(node);
    const figures = element("p", "", this.selection.describe(node));
    showTooltip(event, element("b", "", name), figures, element("p", "muted", path));
  }

  #press(event) {
    const { cursor, top } = this;
    const row = this.rows[cursor.depth] ?? [];
    const moves = {
      ArrowUp: () => this.#moveTo(cursor.parent),
      ArrowDown: () =>
        this.#moveTo(this.rows[cursor.depth + 1]?.find((it) => it.parent === cursor)),
      ArrowLeft: () => this.#moveTo(row[row.indexOf(cursor) - 1]),
      ArrowRight: () => this.#moveTo(row[row.indexOf(cursor) + 1]),
      Enter: () => this.#zoomTo(cursor),
      Backspace: () => this.#zoomTo(top.parent ?? top),
    };
    if (!Object.hasOwn(moves, event.key) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    moves[event.key]();
  }

  #moveTo(node) {
    if (!node) return;
    this.point(node);
    this.change(this.#choice(node), false);
  }

  // Puts the cursor on a box, and that in view.
  point(node) {
    if (!node) return;
    this.cursor = node;
    const lowest = (node.depth + 2) * ROW - this.view.clientHeight;
    this.view.scrollTop = Math.min(Math.max(this.view.scrollTop, lowest), (node.depth - 1) * ROW);
    this.draw();
  }

  // With a few of its callers above it, and all the room below for what it calls.
  #scrollTo(node) {
    this.view.scrollTop =
      node.depth * ROW > this.view.clientHeight / 2 ? (node.depth - 3) * ROW : 0;
    this.draw();
  }
}
