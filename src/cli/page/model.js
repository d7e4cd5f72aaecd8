// Joins the graph with the report, and folds it into scopes.

const { graph: nodes, report, summary } = JSON.parse(document.getElementById("data").textContent);
// A scope with more members is cut into runs, so that opening one never draws thousands of boxes.
const MOST_MEMBERS = 40;
// More members than this side by side are folded into one box, so that the graph stays narrow enough to read.
const MOST_SIDE_BY_SIDE = 6;
// The graph of a bench is that of its last model.
const shownModel = report.models?.at(-1) ?? report.input;
// Classes by the least share of a call's time, the hottest first.
const HEATS = [
  { least: 0.1, name: "10% of a call or more", colour: "#f4694f" },
  { least: 0.03, name: "3% to 10%", colour: "#fca55d" },
  { least: 0.01, name: "1% to 3%", colour: "#fedd8a" },
  { least: 0, name: "under 1%", colour: "#cfe8f3" },
];

function append(map, key, value) {
  if (!map.has(key)) map.set(key, []);
  map.get(key).push(value);
}

function explainNodes() {
  const byName = new Map();
  for (const node of nodes) {
    Object.assign(node, { reasons: [], readers: [], size: 1 });
    append(byName, node.name, node);
  }
  for (const node of nodes) {
    for (const [source] of node.inputs) nodes[source].readers.push(node);
  }
  const named = (name, inside) => (byName.get(name) ?? []).filter((node) => inside === undefined || node.function === inside);
  const explain = (label, groups) => {
    for (const group of groups ?? []) {
      for (const each of group.nodes) {
        for (const node of named(each.name ?? each, each.function)) node.reasons.push(`${label}: ${group.reason}`);
      }
    }
  };
  for (const pass of report.passes ?? []) explain(`Declined by ${pass.name}`, pass.declined);
  explain("In TensorFlow", report.offload?.in_tensorflow);
  explain("In float32", report.precision?.in_float32);
  for (const layer of report.precision?.layers ?? []) {
    for (const node of [layer.name, ...layer.copies].flatMap((name) => named(name))) node.layer = layer;
  }
  for (const step of shownModel.profile?.steps ?? []) {
    for (const node of named(step.node)) node.seconds = step.seconds + (node.seconds ?? 0);
  }
  for (const cluster of report.offload?.clusters ?? []) {
    for (const node of cluster.nodes.flatMap((name) => named(name, cluster.function))) node.cluster = cluster;
  }
  for (const node of nodes) {
    if (node.caller !== null) node.cluster ??= nodes[node.caller].cluster;
    if (node.caller !== null) node.aside = nodes[node.caller].aside;
    if (node.cluster?.batch.splittable === false) node.reasons.push(`Its cluster is not split by rows: ${node.cluster.batch.reason}`);
  }
}

// Each gives a node's class, or nothing if the question does not apply to it.
function makeColourings() {
  const colourings = new Map();
  if (shownModel.profile) {
    colourings.set("time", (node) => HEATS.find(({ least }) => node.seconds / shownModel.profile.seconds >= least)?.name);
  }
  if (report.precision?.layers) colourings.set("layer type", (node) => node.layer?.type);
  if (report.offload) {
    colourings.set("backend", (node) => node.cluster ? node.cluster.backend ?? report.offload.backend : node.computes && "TensorFlow");
  }
  if (report.partition) colourings.set("task", (node) => node.device);
  colourings.set("precision", (node) => node.outputs[0]?.match(/^b?float\d+/)?.[0]);
  if (!report.partition && nodes.some((node) => node.device)) colourings.set("task", (node) => node.device);
  return colourings;
}

function makeScope(label) {
  return { label, members: [], inner: new Map(), open: false };
}

function enter(scope, key, label) {
  if (!scope.inner.has(key)) {
    scope.inner.set(key, makeScope(label));
    scope.members.push(scope.inner.get(key));
  }
  return scope.inner.get(key);
}

function cutIntoRuns(members) {
  while (members.length > MOST_MEMBERS) {
    const length = Math.min(MOST_MEMBERS, Math.ceil(Math.sqrt(members.length)));
    const runs = [];
    for (let at = 0; at < members.length; at += length) {
      const run = members.slice(at, at + length);
      const [first, last] = [run[0].first ?? run[0].label, run.at(-1).last ?? run.at(-1).label];
      runs.push({ ...makeScope(`${first} … ${last}`), first, last, members: run });
    }
    members = runs;
  }
  return members;
}

// Nodes come in topological order, so the members of each scope nearly do.
function foldIntoScopes() {
  const DEEPEST = 50;
  const root = makeScope("");
  for (const node of nodes) {
    const parts = node.name.split("/");
    const path = parts.splice(0, Math.min(parts.length - 1, DEEPEST));
    node.label = parts.join("/");
    if (node.op === "Const") continue;
    const caller = nodes[node.caller];
    let scope = caller ? enter(caller.parent, `/${node.function}`, `${caller.label}: ${node.function}`) : root;
    if (node.aside && !caller) scope = Object.assign(enter(root, `/${node.aside}`, node.aside), { aside: true });
    for (const part of path) scope = enter(scope, part, part);
    node.parent = scope;
    scope.members.push(node);
  }
  const tidy = (scope) => {
    if (!scope.members) return scope;
    scope.members = scope.members.map(tidy);
    return scope.members.length === 1 && !scope.aside ? scope.members[0] : scope;
  };
  root.members = root.members.map(tidy);
  return Object.assign(root, { open: true, depth: 0 });
}

function link(scope) {
  scope.size = 0;
  for (const member of scope.members) {
    Object.assign(member, { parent: scope, depth: scope.depth + 1, sources: new Set() });
    if (member.members) link(member);
    scope.size += member.size;
  }
}

// Members at one distance from the start of their scope do not feed each other, so folding them hides no edge.
function foldWideRows(members) {
  const distances = new Map();
  const distanceOf = (member) => distances.get(member) ?? -1;
  // A scope may come before one that feeds it, which a second sweep mends.
  for (const member of [...members, ...members]) {
    distances.set(member, 1 + [...member.sources].reduce((most, source) => Math.max(most, distanceOf(source)), -1));
  }
  const rows = new Map();
  for (const member of members) append(rows, distanceOf(member), member);
  return members.flatMap((member) => {
    const row = rows.get(distanceOf(member));
    if (row.length <= MOST_SIDE_BY_SIDE) return [member];
    if (member !== row[0]) return [];
    const kinds = new Set(row.map((each) => each.op ?? each.label.replace(/_\d+$/, "")));
    return [{ ...makeScope(`${row.length} × ${[...kinds].join(", ")}`), members: cutIntoRuns(row), wide: true }];
  });
}

function limitMembers(scope) {
  for (const member of scope.members) {
    if (member.members) limitMembers(member);
  }
  const isAside = (member) => member.members && member.aside;
  const shown = cutIntoRuns(foldWideRows(scope.members.filter((member) => !isAside(member))));
  scope.members = [...shown, ...scope.members.filter(isAside)];
}

// An edge is drawn in the innermost scope that holds both its ends, between the members that hold them.
function assignEdges() {
  link(root);
  for (const node of nodes) {
    for (const source of [...node.inputs.map(([index]) => index), ...node.controls]) {
      let [from, to] = [nodes[source], node];
      if (!from.parent || !to.parent || from.aside !== to.aside) continue;
      while (from.parent !== to.parent) {
        if (from.depth >= to.depth) from = from.parent;
        else to = to.parent;
      }
      if (from !== to) to.sources.add(from);
    }
  }
}

explainNodes();
const colourings = makeColourings();
const root = foldIntoScopes();
assignEdges();
limitMembers(root);
assignEdges();
