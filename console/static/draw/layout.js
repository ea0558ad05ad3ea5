// Places for the nodes of a graph that has no coordinates. The same graph gets the same drawing.

const ROUNDS = 150;

export function neighboursOf(count, edges) {
  const neighbours = Array.from({ length: count }, () => []);
  for (const [a, b] of edges) {
    neighbours[a].push(b);
    neighbours[b].push(a);
  }
  return neighbours;
}

/** The hops to each node that can be reached from `starts`, nearest first. */
export function hopsFrom(starts, neighbours) {
  const hops = new Map(starts.map((node) => [node, 0]));
  for (const [node, distance] of hops) {
    for (const other of neighbours[node]) if (!hops.has(other)) hops.set(other, distance + 1);
  }
  return hops;
}

/**
 * Points about as far apart as they are hops apart, by stress majorization, with the long side
 * level. The cost is quadratic: a few hundred nodes take a tenth of a second.
 */
export function layOut(count, edges) {
  const neighbours = neighboursOf(count, edges);
  const reached = neighbours.map((_, node) => hopsFrom([node], neighbours));
  const apart = Math.max(
    Math.sqrt(count) / 1.5,
    ...reached.map((hops) => [...hops.values()].at(-1) / 2),
    1,
  );
  const wanted = reached.map((hops) =>
    Float64Array.from(neighbours, (_, to) => hops.get(to) ?? apart),
  );

  // Distances from three far-flung nodes untangle the start, and a spiral parts equal ones.
  const farthest = (score) =>
    neighbours.reduce((best, _, at) => (score(at) > score(best) ? at : best), 0);
  const west = wanted[farthest((node) => wanted[0][node])];
  const east = wanted[farthest((node) => west[node])];
  const north = wanted[farthest((node) => Math.min(west[node], east[node]))];
  const points = neighbours.map((_, node) => [
    (west[node] - east[node]) / 2 + Math.cos(node * 2.4) / 5,
    north[node] - (west[node] + east[node]) / 2 + Math.sin(node * 2.4) / 5,
  ]);

  for (let round = 0; round < ROUNDS && count > 1; round++) {
    for (let node = 0; node < count; node++) {
      const point = points[node];
      let [x, y, total] = [0, 0, 0];
      for (let other = 0; other < count; other++) {
        if (other === node) continue;
        const there = points[other];
        const dx = point[0] - there[0];
        const dy = point[1] - there[1];
        const distance = wanted[node][other];
        const weight = 1 / (distance * distance);
        const stretch = distance / (Math.sqrt(dx * dx + dy * dy) || 1);
        x += weight * (there[0] + dx * stretch);
        y += weight * (there[1] + dy * stretch);
        total += weight;
      }
      points[node] = [x / total, y / total];
    }
  }
  return levelled(points);
}

function levelled(points) {
  const mean = (value) => points.reduce((sum, point) => sum + value(point), 0) / points.length;
  const [cx, cy] = [mean(([x]) => x), mean(([, y]) => y)];
  const lean = mean(([x, y]) => 2 * (x - cx) * (y - cy));
  const angle =
    Math.atan2(
      lean,
      mean(([x, y]) => (x - cx) ** 2 - (y - cy) ** 2),
    ) / 2;
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  return points.map(([x, y]) => [(x - cx) * cos + (y - cy) * sin, (y - cy) * cos - (x - cx) * sin]);
}
