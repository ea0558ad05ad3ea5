// A time chart. Series differ by dash and are named at their ends, so colour is never needed.

import { h } from "../dom.js";
import { day, minute, number, second } from "../format.js";

const [WIDTH, LEFT, RIGHT, TOP, BOTTOM] = [640, 46, 66, 18, 22];
const LINE_HEIGHT = 13;
const MOST_DOTS = 40;
const [MINUTE, HOUR, DAY] = [60e3, 3600e3, 86_400e3];
const TIME_STEPS = [1e3, 2e3, 5e3, 15e3, 30e3].concat(
  [1, 2, 5, 15, 30].map((each) => each * MINUTE),
  [1, 3, 6, 12].map((each) => each * HOUR),
);

/**
 * `series` are `{name, points: [[x, value or null]]}`, x being milliseconds unless `counted`.
 * `band` is the normal range of values, and `marks` are `{x, name}`.
 */
export function chart({ title, series, band, marks = [], range = [], height = 150, counted }) {
  const known = ([, value]) => value != null;
  series = series.filter((each) => each.points.some(known));
  if (!series.length) return null;
  const points = series.flatMap((each) => each.points).filter(known);
  const levels = roundTicks(...extent([...points.map(([, y]) => y), ...(band ?? []), ...range]), 4);
  const [first, last] = extent(points.map(([at]) => at));
  const x = scale(first, last, LEFT + 6, WIDTH - RIGHT);
  const y = scale(levels[0], levels.at(-1), height - BOTTOM, TOP);
  const within = (at) => at >= first && at <= last;
  const [ticks, tickName] = counted ? [roundTicks(first, last, 5), number] : timeTicks(first, last);
  const ends = spread(series.map((each) => y(each.points.findLast(known)[1])));
  const summary = series.map(({ name, points: own }) => {
    const [low, high] = extent(own.filter(known).map(([, value]) => value));
    return `${name} from ${number(low)} to ${number(high)}`;
  });

  return h(
    "figure.chart",
    h("figcaption", title),
    h(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": summary.join("; ") },
      band &&
        h("rect.band", {
          x: LEFT,
          width: WIDTH - LEFT - RIGHT,
          y: y(band[1]),
          height: y(band[0]) - y(band[1]),
        }),
      levels.map((level) => [
        h("path.rule", { d: `M${LEFT} ${y(level)}H${WIDTH - RIGHT}` }),
        h("text.level", { x: LEFT - 7, y: y(level) + 4 }, number(level)),
      ]),
      ticks.filter(within).map((at) => h("text.tick", { x: x(at), y: height - 5 }, tickName(at))),
      marks
        .filter((mark) => within(mark.x))
        .map((mark, index) => [
          h("path.mark", { d: `M${x(mark.x)} ${TOP - 4}V${height - BOTTOM}` }),
          h("text", { class: index ? "after" : "before", x: x(mark.x), y: TOP - 7 }, mark.name),
        ]),
      series.map(({ name, points: own }, index) =>
        h(
          `g.series.series-${index}`,
          h("path", { d: line(own, x, y) }),
          own.length <= MOST_DOTS &&
            own.filter(known).map(([at, value]) => {
              const tip = h("title", `${name} ${number(value)} at ${counted ? at : second(at)}`);
              return h("circle", { cx: x(at), cy: y(value), r: 2.4 }, tip);
            }),
          h("text", { x: WIDTH - RIGHT + 7, y: ends[index] + 4 }, name),
        ),
      ),
    ),
  );
}

export function extent(values) {
  return values.reduce(
    ([low, high], value) => [Math.min(low, value), Math.max(high, value)],
    [Infinity, -Infinity],
  );
}

function scale(low, high, from, to) {
  return (value) => from + (high > low ? (value - low) / (high - low) : 0.5) * (to - from);
}

/** An unknown value breaks the line: it is not a zero. */
function line(points, x, y) {
  const part = ([at, value], index) =>
    value == null ? "" : `${points[index - 1]?.[1] == null ? "M" : "L"}${x(at)} ${y(value)}`;
  return points.map(part).join("");
}

function roundTicks(low, high, wanted) {
  if (high === low) high += Math.abs(low) / 10 || 1;
  const rough = (high - low) / wanted;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((each) => each * unit >= rough * 0.999);
  const [from, to] = [Math.floor(low / step + 1e-9), Math.ceil(high / step - 1e-9)];
  return Array.from({ length: to - from + 1 }, (_, index) => (from + index) * step);
}

function timeTicks(first, last) {
  const rough = (last - first) / 7;
  const step = TIME_STEPS.find((each) => each >= rough) ?? Math.ceil(rough / DAY) * DAY;
  const offset = new Date(first).getTimezoneOffset() * MINUTE;
  const start = Math.ceil((first - offset) / step) * step + offset;
  const name = step >= DAY ? day : step >= MINUTE ? minute : second;
  return [Array.from({ length: 8 }, (_, index) => start + index * step), name];
}

/** Move labels up until none overlaps the one below. */
function spread(heights) {
  const moved = [...heights];
  let floor = Infinity;
  for (const index of [...heights.keys()].sort((a, b) => heights[b] - heights[a] || b - a)) {
    floor = moved[index] = Math.min(heights[index], floor - LINE_HEIGHT);
  }
  return moved;
}
