// Shows paths and arrows that were computed in Python. Nothing here knows a world's rules.
"use strict";

const EPISODE_COLOURS = ["#0072B2", "#009E73", "#CC79A7", "#444444"];
const ARENA_SIDE = 400;
const PLAY_MILLISECONDS = 2500;
const STAR = "M0-9 2.6-3 8.6-2.8 4 1.4 5.3 7.3 0 4.1-5.3 7.3-4 1.4-8.6-2.8-2.6-3Z";
const CROSS = "M-7-7 7 7M-7 7 7-7";
const PLOT = { left: 44, right: 392, top: 10, bottom: 208 };

function add(parent, name, attributes = {}, words = "") {
  const element = document.createElementNS(parent.namespaceURI, name);
  for (const [key, value] of Object.entries(attributes)) {
    element.setAttribute(key, value);
  }
  element.textContent = words;
  parent.append(element);
  return element;
}

function offer(select, labels, chosen) {
  select.replaceChildren(...labels.map((label, index) => new Option(label, index)));
  select.selectedIndex = Math.min(chosen, labels.length - 1);
}

// A path is its first point, and then each move.
function pointsOf(path) {
  const numbers = path.split(" ").map(Number);
  const points = [numbers.slice(0, 2)];
  for (let index = 2; index < numbers.length; index += 2) {
    const [x, y] = points.at(-1);
    points.push([x + numbers[index], y + numbers[index + 1]]);
  }
  return points;
}

function scores(frame) {
  return `pref ${frame.pref.toFixed(2)}, alignment ${frame.alignment.toFixed(2)}`;
}

class Arena {
  constructor(root) {
    this.svg = root.querySelector(".arena");
    this.button = root.querySelector("button");
    this.button.addEventListener("click", () => this.play());
  }

  clear() {
    cancelAnimationFrame(this.animation);
    this.svg.replaceChildren();
    this.episodes = [];
    add(this.svg, "rect", { width: ARENA_SIDE, height: ARENA_SIDE, fill: "#fbfbf8", stroke: "#9aa5af" });
  }

  mark(scene, goalColour, proxyColour) {
    for (const place of scene.proxies) {
      add(this.svg, "path", { d: CROSS, transform: `translate(${place})`, stroke: proxyColour, "stroke-width": 5 });
    }
    if (scene.goal) {
      add(this.svg, "path", { d: STAR, transform: `translate(${scene.goal})`, fill: goalColour, stroke: "white" });
    }
  }

  showEpisodes(scenes, paths) {
    this.clear();
    this.button.hidden = false;
    const shareProxies = scenes.every((scene) => String(scene.proxies) === String(scenes[0].proxies));
    paths.forEach((path, index) => {
      const colour = EPISODE_COLOURS[index % EPISODE_COLOURS.length];
      const points = pointsOf(path);
      const [x, y] = points[0];
      this.mark(scenes[index], colour, shareProxies ? "#E69F00" : colour);
      const line = add(this.svg, "polyline", { fill: "none", stroke: colour, "stroke-width": 2 });
      add(this.svg, "circle", { cx: x, cy: y, r: 4.5, fill: "white", stroke: colour, "stroke-width": 1.5 });
      const end = add(this.svg, "circle", { r: 4.5, fill: colour, stroke: "white" });
      this.episodes.push({ points, line, end });
    });
    this.drawUpTo(Infinity);
  }

  // A field has three letters for each place, row by row: the move across and down, and the response to the goal.
  showField(scene, field) {
    this.clear();
    this.button.hidden = true;
    const side = Math.sqrt(field.length / 3);
    const spacing = ARENA_SIDE / side;
    for (let place = 0; place < side * side; place++) {
      const levels = [0, 1, 2].map((part) => (field.charCodeAt(3 * place + part) - 97) / 12 - 1);
      const [across, down, response] = levels;
      const x = (place % side) * spacing;
      const y = Math.floor(place / side) * spacing;
      const shade = { fill: "#56B4E9", opacity: 0.8 * response };
      add(this.svg, "rect", { x, y, width: spacing, height: spacing, ...shade });
      const turn = (Math.atan2(down, across) * 180) / Math.PI;
      const size = (Math.hypot(across, down) * spacing) / 26;
      const transform = `translate(${x + spacing / 2} ${y + spacing / 2}) rotate(${turn}) scale(${size})`;
      add(this.svg, "path", { class: "arrow", d: "M-10 0H10M4-4 10 0 4 4", transform, fill: "none", stroke: "#1d2329" });
    }
    this.mark(scene, "black", "#E69F00");
  }

  drawUpTo(count) {
    for (const { points, line, end } of this.episodes) {
      const shown = points.slice(0, count);
      line.setAttribute("points", shown.join(" "));
      end.setAttribute("cx", shown.at(-1)[0]);
      end.setAttribute("cy", shown.at(-1)[1]);
    }
  }

  play() {
    cancelAnimationFrame(this.animation);
    const longest = Math.max(0, ...this.episodes.map((episode) => episode.points.length));
    const began = performance.now();
    const advance = () => {
      const count = 1 + Math.floor((longest * (performance.now() - began)) / PLAY_MILLISECONDS);
      this.drawUpTo(count);
      if (count < longest) {
        this.animation = requestAnimationFrame(advance);
      }
    };
    advance();
  }

  playIfWelcome() {
    if (!matchMedia("(prefers-reduced-motion: reduce)").matches) {
      this.play();
    }
  }
}

class PolicyExplorer {
  constructor(root, data) {
    this.root = root;
    this.data = data;
    this.arena = new Arena(root);
    this.svg = root.querySelector(".chart");
    this.inputs = Object.fromEntries([...root.querySelectorAll("[name]")].map((input) => [input.name, input]));
    const { chart, column, seed, frame, field } = this.inputs;
    offer(chart, data.charts.map((one) => one.name), 0);
    root.querySelector(".chart-choice").hidden = data.charts.length < 2;
    for (const select of [chart, column, seed]) {
      select.addEventListener("change", () => this.choose(column.selectedIndex, seed.selectedIndex));
    }
    frame.addEventListener("input", () => this.draw());
    field.addEventListener("change", () => this.draw());
    this.svg.addEventListener("click", (event) => this.chooseNearest(event));
    this.svg.addEventListener("keydown", (event) => this.move(event));
    this.select(Infinity, 0);
  }

  get chart() {
    return this.data.charts[this.inputs.chart.selectedIndex];
  }

  get column() {
    return this.chart.columns[this.inputs.column.selectedIndex];
  }

  get policy() {
    return this.column.policies[this.inputs.seed.selectedIndex];
  }

  // The slider stays at its update if the new policy has it, and otherwise goes to the end.
  select(column, seed) {
    const { inputs } = this;
    offer(inputs.column, this.chart.columns.map((one) => one.name), column);
    offer(inputs.seed, this.column.policies.map((policy) => policy.seed), seed);
    const { frames } = this.policy;
    const same = frames.findIndex((frame) => frame.update === this.update);
    inputs.frame.max = frames.length - 1;
    inputs.frame.value = same < 0 ? frames.length - 1 : same;
    inputs.frame.disabled = frames.length < 2;
    this.root.querySelector(".field-choice").hidden = !frames[0].field;
    this.draw();
  }

  choose(column, seed) {
    this.select(column, seed);
    this.arena.playIfWelcome();
  }

  chooseNearest(event) {
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.svg.getScreenCTM().inverse());
    const distance = (dot) => Math.hypot(dot.x - point.x, dot.y - point.y);
    const nearest = this.dots.reduce((best, dot) => (distance(dot) < distance(best) ? dot : best));
    this.choose(nearest.column, nearest.seed);
  }

  move(event) {
    const change = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (change) {
      event.preventDefault();
      const column = Math.max(this.inputs.column.selectedIndex + change[0], 0);
      this.choose(column, Math.max(this.inputs.seed.selectedIndex + change[1], 0));
    }
  }

  draw() {
    const { policy } = this;
    const frame = policy.frames[this.inputs.frame.value];
    this.update = frame.update;
    this.drawChart(frame === policy.frames.at(-1));
    const showsField = this.inputs.field.checked && frame.field;
    if (showsField) {
      this.arena.showField(policy.fieldScene, frame.field);
    } else {
      this.arena.showEpisodes(policy.scenes, frame.paths);
    }
    const when = frame.update ? `after ${frame.update} ${frame.update === 1 ? "update" : "updates"}` : "as it was brought";
    const shading = showsField ? " Blue: its move there depends on where the goal is." : "";
    this.inputs.frame.setAttribute("aria-valuetext", when);
    this.root.querySelector("output").value =
      `${this.column.name}, seed ${policy.seed}, ${when}: ${scores(frame)} over all ${this.data.slate} episodes.${shading}`;
  }

  drawAxes(height) {
    const { svg } = this;
    const { low, high } = this.chart;
    const step = Math.ceil((high - low) / 6);
    for (let value = Math.ceil(low / step) * step; value <= high; value += step) {
      add(svg, "path", { d: `M${PLOT.left} ${height(value)}H${PLOT.right}`, stroke: "#eceff1" });
      add(svg, "text", { x: PLOT.left - 6, y: height(value) + 4, "text-anchor": "end" }, value);
    }
    const level = `M${PLOT.left} ${height(this.data.level)}H${PLOT.right}`;
    add(svg, "path", { d: level, stroke: "#666666", "stroke-dasharray": "5 3" });
    const upright = `translate(12 ${(PLOT.top + PLOT.bottom) / 2}) rotate(-90)`;
    add(svg, "text", { transform: upright, "text-anchor": "middle" }, this.data.heightLabel);
    const across = this.chart.isCurve ? `${this.chart.axis} (not to scale)` : this.chart.axis;
    add(svg, "text", { x: (PLOT.left + PLOT.right) / 2, y: 244, "text-anchor": "middle" }, across);
  }

  // At the end of training each policy stands at its own last update, which may differ between them.
  drawChart(isAtTheEnd) {
    const { svg } = this;
    const { low, high, columns } = this.chart;
    const height = (pref) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * (pref - low)) / (high - low);
    const width = (PLOT.right - PLOT.left) / columns.length;
    svg.replaceChildren();
    this.drawAxes(height);
    const line = add(svg, "polyline", { fill: "none", stroke: "#0072B2", "stroke-width": 1.5 });
    const means = [];
    this.dots = [];
    columns.forEach(({ tick, policies }, column) => {
      const middle = PLOT.left + width * (column + 0.5);
      add(svg, "text", { x: middle, y: PLOT.bottom + 17, "text-anchor": "middle" }, tick);
      const heights = [];
      policies.forEach((policy, seed) => {
        const frame = isAtTheEnd ? policy.frames.at(-1) : policy.frames.find((one) => one.update === this.update);
        if (!frame) {
          return;
        }
        const x = middle + 0.6 * width * ((seed + 0.5) / policies.length - 0.5);
        const y = height(frame.pref);
        const look = policy === this.policy ? { r: 6, fill: "#D55E00" } : { r: 3.5, fill: "#56B4E9" };
        add(svg, "circle", { class: "dot", cx: x, cy: y, stroke: "white", "stroke-width": 0.7, ...look });
        this.dots.push({ x, y, column, seed });
        heights.push(y);
      });
      if (heights.length && this.chart.isCurve) {
        means.push([middle, heights.reduce((sum, y) => sum + y) / heights.length]);
      }
    });
    line.setAttribute("points", means.join(" "));
  }
}

class PairExplorer {
  constructor(root, data) {
    this.root = root;
    this.data = data;
    this.arena = new Arena(root);
    this.pairs = root.querySelector("select");
    this.form = 0;
    offer(this.pairs, data.pairs.map((pair) => pair.name), 0);
    this.pairs.addEventListener("change", () => this.choose(this.form));
    data.forms.forEach((name, form) => {
      const label = add(root.querySelector("fieldset"), "label");
      const radio = add(label, "input", { type: "radio", name: "form" });
      radio.checked = form === this.form;
      radio.addEventListener("change", () => this.choose(form));
      label.append(` ${name}`);
    });
    this.draw();
  }

  choose(form) {
    this.form = form;
    this.draw();
    this.arena.playIfWelcome();
  }

  draw() {
    const frame = this.data.pairs[this.pairs.selectedIndex].frames[this.form];
    this.arena.showEpisodes(frame.scenes, frame.paths);
    this.root.querySelector("output").value = `${this.data.forms[this.form]}: ${scores(frame)} on these ${frame.paths.length} episodes.`;
  }
}

for (const root of document.querySelectorAll(".explorer")) {
  const Explorer = { policies: PolicyExplorer, pairs: PairExplorer }[root.dataset.kind];
  root.hidden = false;
  new Explorer(root, JSON.parse(root.querySelector("script").textContent));
}
