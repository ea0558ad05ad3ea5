// Regions shaded by risk: by their outlines if all have one, or else as tiles beside their neighbours.

import { h, memo } from "../dom.js";
import { percent } from "../format.js";
import { extent } from "./chart.js";
import { hopsFrom, layOut, neighboursOf } from "./layout.js";

const SIZE = 800;
const MOST_LAID_OUT = 250;
const MOST_NAMED = 400;
const BANDS = [0.1, 0.25, 0.5, 0.75];
const ROW = Math.sqrt(3) / 2;
const HEXAGON = [0, 1, 2, 3, 4, 5].map((corner) =>
  [Math.sin, Math.cos].map((part) => part((corner * Math.PI) / 3) / 2 / ROW),
);

const shade = (risk) =>
  risk && !risk.over
    ? `shade-${BANDS.filter((from) => risk.probability >= from).length}`
    : "unknown";

/** A picture for a Viewport. */
export function riskMap(regions, { selected, isRaised, select }) {
  const { shapes, box } = shapesOf(
    JSON.stringify(regions.map(({ name, neighbours, outline }) => [name, neighbours, outline])),
  );
  const chosen = regions.findIndex((region) => region.name === selected);
  return {
    kind: "map",
    box,
    label: "Map of the regions by risk of an outage",
    content: h(
      "g",
      h(
        "pattern",
        {
          id: "hatch",
          width: 9,
          height: 9,
          patternUnits: "userSpaceOnUse",
          patternTransform: "rotate(45)",
        },
        h("path", { d: "M4 0V9" }),
      ),
      regions.map(({ name, risk }, at) => {
        const { path, centre, width } = shapes[at];
        const size = Math.min(17, (1.5 * width) / Math.max(name.length, 6));
        return h(
          "g.region",
          { class: shade(risk), onclick: () => select(name) },
          h("title", `${name}: ${risk ? percent(risk.probability) : "no forecast"}`),
          h("path", { d: path }),
          isRaised(risk) && h("path.hatched", { d: path }),
          regions.length <= MOST_NAMED &&
            h(
              "text",
              { transform: `translate(${centre}) scale(${size / 17})` },
              h("tspan", { x: 0, y: -6 }, name),
              h("tspan.value", { x: 0, y: 18 }, percent(risk?.probability)),
            ),
        );
      }),
      chosen >= 0 && h("path.chosen", { d: shapes[chosen].path }),
    ),
    caption: [
      [0, ...BANDS].map((from, band) =>
        h("span", h("i", { class: `shade-${band}` }), `from ${percent(from)}`),
      ),
      h("span", h("i.hatched"), "well above the region's usual risk"),
    ],
  };
}

const shapesOf = memo((text) => {
  const regions = JSON.parse(text);
  const outlined = regions.every(([, , outline]) => outline?.length);
  const outlines = outlined ? projected(regions.map(([, , outline]) => outline)) : tiles(regions);
  const [[left, right], [top, bottom]] = bounds(outlines.flat(2));
  // A few regions are not blown up to fill the screen.
  const scale = SIZE / Math.max(right - left, bottom - top, outlined ? 1e-9 : 4);
  const shapes = outlines.map((rings) => {
    const scaled = rings.map((ring) =>
      ring.map(([x, y]) => [(x - (left + right) / 2) * scale, (y - (top + bottom) / 2) * scale]),
    );
    const largest = scaled
      .map(measured)
      .reduce((best, each) => (each.area > best.area ? each : best));
    return {
      ...largest,
      path: scaled
        .map((ring) => `M${ring.map((point) => point.map((each) => each.toFixed(2))).join("L")}Z`)
        .join(""),
    };
  });
  const height = (bottom - top) * scale + 20;
  return { shapes, box: [-SIZE / 2 - 10, -height / 2, SIZE + 20, height] };
});

const bounds = (points) => [0, 1].map((axis) => extent(points.map((point) => point[axis])));

/** North goes up, and degrees of longitude shrink with latitude. */
function projected(outlines) {
  const [[west, east], [south, north]] = bounds(outlines.flat(2));
  const inDegrees = Math.max(-west, east) <= 180 && Math.max(-south, north) <= 90;
  const shrink = inDegrees ? Math.cos(((south + north) / 360) * Math.PI) : 1;
  return outlines.map((rings) => rings.map((ring) => ring.map(([x, y]) => [x * shrink, -y])));
}

function measured(ring) {
  let [twice, x, y] = [0, 0, 0];
  for (const [at, [ax, ay]] of ring.entries()) {
    const [bx, by] = ring[(at + 1) % ring.length];
    const cross = ax * by - bx * ay;
    [twice, x, y] = [twice + cross, x + (ax + bx) * cross, y + (ay + by) * cross];
  }
  const area = Math.abs(twice) / 2;
  return { area, width: Math.sqrt(area), centre: twice ? [x / 3 / twice, y / 3 / twice] : ring[0] };
}

function tiles(regions) {
  const index = new Map(regions.map(([name], at) => [name, at]));
  const edges = regions.flatMap(([, others], at) =>
    others.filter((name) => index.has(name)).map((name) => [at, index.get(name)]),
  );
  const cell = (column, row) => [column + (row & 1) / 2, row * ROW];
  const centres = [];
  if (edges.length && regions.length <= MOST_LAID_OUT) {
    // From the middle outwards, each region takes the free cell nearest to its place.
    const places = layOut(regions.length, edges);
    const order = [...places.keys()].sort(
      (a, b) => Math.hypot(...places[a]) - Math.hypot(...places[b]),
    );
    const reach = Math.ceil(Math.sqrt(regions.length));
    const span = Array.from({ length: 2 * reach + 1 }, (_, at) => at - reach);
    const free = new Set(span.flatMap((row) => span.map((column) => cell(column, row))));
    for (const region of order) {
      const [x, y] = places[region].map((each) => each * 0.65);
      const distance = (centre) => (centre[0] - x) ** 2 + (centre[1] - y) ** 2;
      centres[region] = [...free].reduce((best, each) =>
        distance(each) < distance(best) ? each : best,
      );
      free.delete(centres[region]);
    }
  } else {
    const neighbours = neighboursOf(regions.length, edges);
    const order = new Set();
    for (const region of regions.keys()) {
      if (!order.has(region))
        for (const near of hopsFrom([region], neighbours).keys()) order.add(near);
    }
    const width = Math.ceil(Math.sqrt(regions.length));
    [...order].forEach(
      (region, at) => (centres[region] = cell(at % width, Math.floor(at / width))),
    );
  }
  return centres.map(([x, y]) => [HEXAGON.map(([dx, dy]) => [x + dx, y + dy])]);
}
