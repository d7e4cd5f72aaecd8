// Gives each visible box its size, and its place within its scope. Data flows downwards.

const BOX = { width: 168, height: 38, gap: 14, rowGap: 24, padding: 18, heading: 26, mostInRow: 4 };

function rowsOf(members) {
  const levels = new Map();
  // A loop, or scopes that feed each other, make cycles. An edge to a member that is being visited does not count.
  const levelOf = (member) => {
    if (levels.has(member)) return levels.get(member);
    levels.set(member, -1);
    levels.set(member, Math.max(-1, ...[...(member.sources ?? [])].map(levelOf)) + 1);
    return levels.get(member);
  };
  [...members].reverse().forEach(levelOf);
  const byLevel = [];
  for (const member of members) (byLevel[levels.get(member)] ??= []).push(member);
  return byLevel.flatMap((level) =>
    Array.from({ length: Math.ceil(level.length / BOX.mostInRow) }, (_, i) => level.slice(i * BOX.mostInRow, (i + 1) * BOX.mostInRow)));
}

function layOut(box) {
  Object.assign(box, { width: BOX.width, height: BOX.height });
  if (!box.open) return;
  box.members.forEach(layOut);
  const rows = rowsOf(box.members);
  const widthOf = (row) => row.reduce((sum, member) => sum + member.width + BOX.gap, -BOX.gap);
  box.width = Math.max(BOX.width, ...rows.map(widthOf)) + 2 * BOX.padding;
  let y = BOX.heading + BOX.gap;
  for (const row of rows) {
    let x = (box.width - widthOf(row)) / 2;
    for (const member of row) {
      Object.assign(member, { x, y });
      x += member.width + BOX.gap;
    }
    y += Math.max(...row.map((member) => member.height)) + BOX.rowGap;
  }
  box.height = y - BOX.rowGap + BOX.padding;
}

function edgePath(from, to) {
  const [x1, y1, x2, y2] = [from.x + from.width / 2, from.y + from.height, to.x + to.width / 2, to.y];
  if (y2 > y1 && (x1 !== x2 || y2 - y1 <= BOX.rowGap)) return `M${x1} ${y1}C${x1} ${y1 + 16} ${x2} ${y2 - 20} ${x2} ${y2}`;
  // It would run behind the boxes between them, so it goes round by the side.
  const side = Math.max(from.x + from.width, to.x + to.width, to.parent.width - BOX.padding) + 11;
  return `M${from.x + from.width} ${from.y + 26}H${side}V${to.y + 12}H${to.x + to.width}`;
}
