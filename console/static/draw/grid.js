// A single-line drawing of a grid, with a sheet's steps on the devices that they operate.

import { h, memo } from "../dom.js";
import { count, number, words } from "../format.js";
import { shape } from "../widgets.js";
import { extent } from "./chart.js";
import { hopsFrom, layOut, neighboursOf } from "./layout.js";

const MOST_BUSES = 200;
const [ACROSS, DOWN] = [135, 62];
const LOADED = 80;
const MARGIN = 44;

const folded = (text) => (text ?? "").trim().toLowerCase().split(/\s+/).join(" ");
export const devicesOf = (grid) => [
  ...grid.branches,
  ...grid.switches,
  ...grid.units,
  ...grid.buses,
];
export const nameOf = (device) => device.name ?? device.id;

/** Branches and bus couplers, each with the switches that stand at its ends. */
const linksOf = memo((grid) => {
  const links = grid.branches.map((branch) => ({ ...branch, switches: [] }));
  for (const each of grid.switches) {
    if (each.branch != null) links[each.branch].switches.push(each);
    else
      links.push({
        ...each,
        buses: [each.bus, each.other_bus],
        closed: [each.closed],
        switches: [],
      });
  }
  return links;
});

/** Of a large grid, only the buses nearest to `centres` are placed. Arguments are JSON, to compare. */
const placesOf = memo((busCount, edgesText, centresText) => {
  const edges = JSON.parse(edgesText);
  const buses =
    busCount <= MOST_BUSES
      ? [...Array(busCount).keys()]
      : [...hopsFrom(JSON.parse(centresText), neighboursOf(busCount, edges)).keys()].slice(
          0,
          MOST_BUSES,
        );
  const index = new Map(buses.map((bus, at) => [bus, at]));
  const inside = edges
    .map((ends) => ends.map((bus) => index.get(bus)))
    .filter((ends) => !ends.includes(undefined));
  return new Map(
    layOut(buses.length, inside).map(([x, y], at) => [buses[at], [x * ACROSS, y * DOWN]]),
  );
});

/** A picture for a Viewport. `steps` are `{device, number, verdict}`. */
export function gridDrawing(grid, steps) {
  const links = linksOf(grid);
  const byDevice = Map.groupBy(steps, (step) => folded(step.device));
  const stepsOn = (...devices) =>
    [...new Set(devices.flatMap(({ id, name }) => [id, name ?? id].map(folded)))].flatMap(
      (key) => byDevice.get(key) ?? [],
    );
  const unitsAt = Map.groupBy(grid.units, (unit) => unit.bus);
  const stepsAt = (bus) => stepsOn(grid.buses[bus], ...(unitsAt.get(bus) ?? []));

  let centres = [];
  if (grid.buses.length > MOST_BUSES) {
    centres = links
      .filter((link) => stepsOn(link, ...link.switches).length)
      .flatMap((link) => link.buses);
    centres.push(...[...grid.buses.keys()].filter((bus) => stepsAt(bus).length));
    if (!centres.length) centres = [grid.units.find((unit) => unit.role === "source").bus];
  }
  const places = placesOf(
    grid.buses.length,
    JSON.stringify(links.map((link) => link.buses)),
    JSON.stringify(centres),
  );
  const drawn = links.filter((link) => link.buses.every((bus) => places.has(bus)));
  const parallels = Map.groupBy(drawn, (link) => link.buses.toSorted().join());
  const directions = new Map([...places.keys()].map((bus) => [bus, []]));
  for (const { buses } of drawn) {
    for (const [from, to] of [buses, buses.toReversed()])
      directions.get(from).push(bearing(places.get(from), places.get(to)));
  }
  const [[left, right], [top, bottom]] = [0, 1].map((axis) =>
    extent([...places.values()].map((place) => place[axis])),
  );
  const [width, height] = [
    Math.max(right - left + 5 * MARGIN, 7 * ACROSS),
    bottom - top + 2 * MARGIN,
  ];
  const highest = extent(grid.buses.map((bus) => bus.kv))[1];
  const parts = [
    ...[...parallels.values()].flatMap((group) =>
      group.map((link, at) => {
        const ends = link.buses.map((bus) => grid.buses[bus]);
        const look = [
          ends.every((bus) => bus.kv === highest) && "high-voltage",
          !ends.some((bus) => bus.supplied) && "dead",
        ];
        const points = link.buses.toSorted().map((bus) => places.get(bus));
        return linkDrawing(
          link,
          points,
          (at - (group.length - 1) / 2) * 16,
          look,
          stepsOn(link, ...link.switches),
        );
      }),
    ),
    ...[...places].map(([bus, place]) =>
      busDrawing(grid.buses[bus], place, directions.get(bus), unitsAt.get(bus) ?? [], stepsAt(bus)),
    ),
  ];

  return {
    kind: "grid",
    box: [(left + right - width) / 2, top - MARGIN, width, height],
    label: `Single-line drawing of ${grid.id}`,
    content: h(
      "g",
      { "--crowding": Math.max(width / 1200, height / 450) },
      parts.map((part) => part.plant),
      parts.map((part) => part.signs),
    ),
    caption: [
      `● supplied   ○ dead   □ open point   ▣ source   ~ generator   Numbered signs are steps. Loadings show from ${LOADED}%.`,
      places.size < grid.buses.length &&
        ` Only the nearest ${places.size} of ${count(grid.buses.length)} buses are drawn.`,
    ],
  };
}

const bearing = (from, to) => Math.atan2(to[1] - from[1], to[0] - from[0]);
const marksOf = (...devices) =>
  [...new Set(devices.flatMap((device) => device.marks))].map(words).join(", ");

function linkDrawing(link, [from, to], offset, look, steps) {
  const angle = bearing(from, to);
  const across = [-Math.sin(angle), Math.cos(angle)];
  const at = (share, aside = 0) =>
    from.map((start, axis) => start + (to[axis] - start) * share + across[axis] * (offset + aside));
  const open = link.closed.includes(false) || link.switches.some((each) => !each.closed);
  const loading = link.loading == null ? "" : `${count(link.loading)}%`;
  const side = offset < 0 ? -1 : 1;
  const [x, y] = at(0.5, -20 * side);
  const plant = h(
    "g.link",
    { class: [...look, open && "open", steps.length && "operated"].filter(Boolean).join(" ") },
    h(
      "title",
      `${nameOf(link)} (${link.id}), ${open ? "open" : "closed"}${loading && `, loaded ${loading}`}`,
    ),
    h("polyline", { points: [from, at(0.15), at(0.85), to].join(" ") }),
    h(
      "g.plant",
      { transform: `translate(${at(0.5)}) rotate(${(angle * 180) / Math.PI})` },
      link.transformer && [
        h("circle.hole", { cx: 6, r: 10 }),
        h("circle.hole", { cx: -6, r: 10 }),
        h("circle", { cx: 6, r: 10 }),
      ],
      open && h("rect.hole", { x: link.transformer ? 22 : -6, y: -6, width: 12, height: 12 }),
    ),
    h(
      "text.marks",
      { x, y: y + 4 },
      marksOf(link, ...link.switches),
      link.loading >= LOADED && ` ${loading}`,
    ),
  );
  const aside = across.map((part) => part * 24 * side);
  return { plant, signs: stepSigns(steps, at(0.5), aside) };
}

function busDrawing(bus, place, directions, units, steps) {
  const source = units.find((unit) => unit.role === "source");
  if (bus.internal && !source) return {};
  // The name goes in the widest gap between the bus's links.
  const sorted = directions.length ? directions.toSorted((a, b) => a - b) : [-Math.PI / 2];
  const gaps = sorted.map((angle, at) => (sorted[at + 1] ?? sorted[0] + 2 * Math.PI) - angle);
  const widest = gaps.indexOf(Math.max(...gaps));
  const [dx, dy] = [Math.cos, Math.sin].map((part) => part(sorted[widest] + gaps[widest] / 2));
  const has = (role) => units.some((unit) => unit.role === role && unit.closed);
  const load = units
    .filter((unit) => unit.role === "load")
    .reduce((sum, unit) => sum + unit.p_mw, 0);
  const anchor = Math.abs(dx) < 0.3 ? "middle" : dx > 0 ? "start" : "end";
  const marks = marksOf(bus, ...units);
  const plant = h(
    "g.bus",
    { class: !bus.supplied && "dead", transform: `translate(${place})` },
    h(
      "title",
      `${nameOf(bus)} (${bus.id}), ${number(bus.kv)} kV, ${number(load)} MW${bus.supplied ? "" : ", no supply"}`,
    ),
    has("source") && h("rect.hole", { x: -11, y: -11, width: 22, height: 22 }),
    h("circle", { r: has("generator") ? 9 : 6 }),
    has("generator") && h("path.wave", { d: "M-5 0q2.5-6 5 0t5 0" }),
    h(
      "text",
      { x: dx * 18, y: dy * 22 + 5, "text-anchor": anchor },
      nameOf(bus.internal ? source : bus),
      marks && h("tspan.marks", ` ${marks}`),
    ),
  );
  return { plant, signs: stepSigns(steps, place, [-dx * 24, -dy * 24]) };
}

/** The signs keep their size however large the grid, since they are what the drawing is for. */
function stepSigns(steps, [x, y], [dx, dy]) {
  const signs = steps.map((step, at) =>
    h(
      "g",
      { transform: `translate(${dx - 12 + at * 26} ${dy - 12})` },
      h("title", `${step.device}: ${words(step.verdict)}`),
      shape(step.verdict, step.number),
    ),
  );
  return signs.length > 0 && h("g", { transform: `translate(${x} ${y})` }, h("g.signs", signs));
}
