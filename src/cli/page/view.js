// Draws the scopes and answers clicks. Text from the model only ever goes into text nodes.

const PALETTE = ["#8ecae6", "#ffc971", "#a7d7a0", "#d4b5ec", "#f7a9a8", "#9fe0d8", "#e6d98a", "#c9b8a6"];
const MOST_LISTED = 50;
const MOST_BOXES_AT_FIRST = 24;
const byId = (id) => document.getElementById(id);
const colours = new Map();
let selected;

function element(parent, tag, attributes = {}, text = "") {
  const made = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function shorten(text, length) {
  return text.length > length ? `${text.slice(0, length / 2 - 1)}…${text.slice(-length / 2)}` : text;
}

function tally(box, classOf) {
  box.classes = new Map();
  if (!box.members && classOf(box)) box.classes.set(classOf(box), 1);
  for (const member of box.members ?? []) {
    for (const [name, count] of tally(member, classOf)) box.classes.set(name, count + (box.classes.get(name) ?? 0));
  }
  return box.classes;
}

function recolour() {
  colours.clear();
  byId("legend").replaceChildren();
  const classes = tally(root, colourings.get(byId("colouring").value));
  for (const [name, count] of [...classes].sort((a, b) => b[1] - a[1])) {
    colours.set(name, HEATS.find((heat) => heat.name === name)?.colour ?? PALETTE[colours.size % PALETTE.length]);
    if (colours.size > PALETTE.length) continue;
    const entry = element(byId("legend"), "span");
    element(entry, "i", { style: `background: ${colours.get(name)}` });
    entry.append(`${name} (${count})`);
  }
  redraw();
}

// A folded scope is striped with the shares of its classes.
function fill(group, box) {
  element(group, "rect", { width: box.width, height: box.height, fill: "#e9ecef" });
  const total = [...box.classes.values()].reduce((sum, count) => sum + count, 0);
  let x = 0;
  for (const [name, colour] of colours) {
    const width = (box.width * (box.classes.get(name) ?? 0)) / total;
    if (width > 0) element(group, "rect", { x, width, height: box.height, fill: colour });
    x += width;
  }
}

function toggle(scope) {
  scope.open = !scope.open;
  byId("fit").checked = false;
  redraw();
  scope.group.querySelector("text").scrollIntoView({ block: "nearest", inline: "nearest" });
}

function draw(parent, box) {
  const kind = box.open ? "open" : box.members ? "folded" : box === selected ? "node selected" : "node";
  const group = (box.group = element(parent, "g", { class: kind, transform: `translate(${box.x} ${box.y})` }));
  if (!box.open) fill(group, box);
  element(group, "rect", { class: "frame", width: box.width, height: box.height, rx: 2 });
  if (box.open) {
    element(group, "text", { class: "heading title", x: 8, y: 18 }, `− ${shorten(box.label, Math.floor(box.width / 16) * 2)}`).onclick = () => toggle(box);
    drawMembers(group, box);
    return;
  }
  element(group, "title", {}, box.name ?? box.label);
  element(group, "text", { class: "title", x: 7, y: 16 }, box.members ? `+ ${shorten(box.label, 18)}` : shorten(box.op.startsWith("Placeholder") ? box.label : box.op, 20));
  element(group, "text", { class: "note", x: 7, y: 30 }, box.members ? `${box.size} nodes` : shorten(box.outputs[0] ?? box.label, 28));
  group.onclick = () => (box.members ? toggle(box) : select(box));
}

function drawMembers(group, scope) {
  for (const points of scope.edges) element(group, "polyline", { class: "edge", points: points.join(" ") });
  for (const member of scope.members) draw(group, member);
}

function redraw() {
  layOut(root);
  const { clientWidth, clientHeight } = byId("drawing").parentElement;
  const scale = byId("fit").checked ? Math.min(1, clientWidth / root.width, clientHeight / root.height) : 1;
  byId("drawing").setAttribute("viewBox", `0 0 ${root.width} ${root.height}`);
  byId("drawing").setAttribute("width", Math.floor(scale * root.width));
  byId("drawing").setAttribute("height", Math.floor(scale * root.height));
  byId("canvas").replaceChildren();
  drawMembers(byId("canvas"), root);
}

function list(parent, heading, items, show) {
  if (items.length) element(parent, "h2", {}, heading);
  for (const item of items.slice(0, MOST_LISTED)) show(element(parent, "p"), item);
  if (items.length > MOST_LISTED) element(parent, "p", {}, `and ${items.length - MOST_LISTED} more`);
}

function showText(line, text) {
  line.append(text);
}

function showLink(line, node, note = node.op) {
  const parts = node.name.split("/");
  const ending = parts.length > 3 ? `…/${parts.slice(-2).join("/")}` : node.name;
  element(line, "button", { title: node.name }, ending).onclick = () => select(node);
  line.append(` ${note}`);
}

function describeLayer({ type, error_share: share }) {
  return share === undefined ? type : `${type}, with ${(100 * share).toFixed(1)}% of the squared error`;
}

function showPrecision(precision) {
  byId("precision").hidden = false;
  plotVariants(byId("plot"), precision);
  const layers = nodes.filter((node) => node.name === node.layer?.name);
  layers.sort((a, b) => (b.layer.error_share ?? 0) - (a.layer.error_share ?? 0));
  list(byId("layers"), "Layers, by their error", layers, (line, node) => showLink(line, node, describeLayer(node.layer)));
}

function select(node) {
  selected = node;
  byId("fit").checked = false;
  const drawn = node.parent ? node : node.readers[0];
  for (let scope = drawn?.parent; scope; scope = scope.parent) scope.open = true;
  redraw();
  drawn?.group.scrollIntoView({ block: "nearest", inline: "nearest" });
  const details = byId("details");
  details.replaceChildren();
  const facts = [node.name, node.function && `in the function ${node.function}`, node.device && `on ${node.device}`];
  if (node.cluster) facts.push(`offloaded to ${colourings.get("backend")(node)}, in the cluster ${node.cluster.name}`);
  if (node.layer) facts.push(describeLayer(node.layer));
  if (node.seconds) facts.push(`ends a step of ${(1000 * node.seconds).toFixed(3)} ms`);
  list(details, node.op, facts.filter(Boolean), showText);
  list(details, "Why", node.reasons, showText);
  list(details, "Outputs", node.outputs, showText);
  list(details, "Inputs", node.inputs, (line, [source, output]) => showLink(line, nodes[source], nodes[source].outputs[output]));
  list(details, "Waits for", node.controls, (line, source) => showLink(line, nodes[source]));
  list(details, "Read by", node.readers, showLink);
  details.scrollIntoView({ block: "nearest" });
}

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (node) => {
    node.text ??= [node.name, node.op, ...node.reasons].join(" ").toLowerCase();
    return words.every((word) => node.text.includes(word));
  };
  const found = words.length ? nodes.filter(matches) : [];
  byId("results").replaceChildren();
  if (words.length && !found.length) element(byId("results"), "h2", {}, "Nothing found");
  list(byId("results"), `${found.length} found`, found, showLink);
}

// A row of one or two cells is a fact with its heading, and neighbouring rows of more cells are columns.
function showSummary() {
  let table;
  let width;
  for (const cells of summary) {
    const isFact = cells.length <= 2;
    const startsTable = width !== Math.max(cells.length, 2);
    if (startsTable) table = element(byId("summary"), "table", { class: isFact ? "facts" : "columns" });
    width = Math.max(cells.length, 2);
    const row = element(table, "tr", isFact && cells[0].startsWith(" ") ? { class: "detail" } : {});
    for (const [i, cell] of cells.entries()) {
      const isHeading = isFact ? i === 0 && (cells.length === 2 || cell.endsWith(":")) : startsTable && !cells.some((each) => /^\d/.test(each));
      element(row, isHeading ? "th" : "td", cells.length === 1 ? { colspan: 2 } : {}, cell.trim());
    }
  }
}

function foldAll(scope) {
  scope.open = scope === root;
  for (const member of scope.members) {
    if (member.members) foldAll(member);
  }
}

// Most exports are one scope within another, which would open as a single box.
function openOutermost() {
  let boxes = root.members.length;
  for (let scope = root; scope; ) {
    scope.open = true;
    const shown = scope.members.filter((member) => !member.members || !member.aside);
    const size = shown.reduce((sum, member) => sum + member.size, 0);
    const next = shown.find((member) => member.members && !member.wide && 2 * member.size > size);
    scope = boxes < MOST_BOXES_AT_FIRST ? next : undefined;
    boxes += next?.members.length;
  }
}

document.title = byId("title").textContent = `tfgraft ${report.command}: ${shownModel.path.split("/").filter(Boolean).at(-1)}`;
showSummary();
for (const name of colourings.keys()) element(byId("colouring"), "option", {}, name);
byId("colouring").onchange = recolour;
byId("fit").onchange = window.onresize = redraw;
byId("search").oninput = search;
byId("fold").onclick = () => {
  foldAll(root);
  redraw();
};
if (report.precision?.variants?.length) showPrecision(report.precision);
openOutermost();
recolour();
