// Why an incident was raised: the readings around one of its alerts, and the model's reasons.

import { address } from "../api.js";
import { h, memo } from "../dom.js";
import { chart } from "../draw/chart.js";
import { capital, moment, number, percent, plain, words } from "../format.js";
import { redraw, watch } from "../live.js";
import { bars, card, facts, link, table, unloaded } from "../widgets.js";

const PLOTS = {
  "Voltage, V": { ua: "Ua", ub: "Ub", uc: "Uc" },
  "Current, A": { ia: "Ia", ib: "Ib", ic: "Ic" },
  "Residual current, A": { i_residual: "Residual" },
};
const DRAWN = ["summary", "window", "probabilities", "reasons", "strongest_features", "features"];
const MOST_SPANS = 8;
let chosenEpisode = null;

/** The example alert on show, with cards of its readings, if it has any, and of its evidence. */
export function evidenceOf({ id, source, active, examples }) {
  const example = examples.find((each) => each.episode === chosenEpisode) ?? examples[0];
  if (!example) return {};
  const resource = watch(
    address("alerts", { incident: id, subject: example.subject, limit: 20 }),
    5,
    { news: true },
  );
  const steps = stepsOf(resource.data, example.episode);
  const alert = steps.findLast((step) => step.state !== "cleared") ?? steps[0];
  const lasts = source === "meter" && active && !steps.some((step) => step.state === "cleared");
  const latest = lasts && watch(address(`meters/${encodeURIComponent(example.subject)}`), 3).data;
  const plots = steps.length ? plotsOf(steps, latest) : null;
  const waiting = resource.data
    ? h("p.quiet", "Its alerts are no longer kept.")
    : unloaded(resource);
  return {
    alert,
    readings:
      source === "meter"
        ? h(
            "section.card",
            h("header", h("h3.grow", "Readings around the event"), chooser(examples, example)),
            plots ?? (alert && h("p.quiet", "This alert carries no readings.")),
          )
        : null,
    evidence: card("The model's evidence", alert ? evidence(alert) : waiting),
  };
}

const stepsOf = memo((page, episode) =>
  (page?.items ?? [])
    .filter((alert) => alert.episode === episode)
    .sort((a, b) => Date.parse(a.time) - Date.parse(b.time)),
);

function chooser(examples, shown) {
  function onchange({ target }) {
    chosenEpisode = target.value;
    redraw();
  }
  if (examples.length < 2) return h("span", shown.subject);
  const options = examples.map(({ episode, subject, kind }) =>
    h("option", { key: episode, value: episode }, `${subject}, ${words(kind)}`),
  );
  return h("select", { "aria-label": "Whose readings", value: shown.episode, onchange }, options);
}

/** Each step of an episode carries the readings that led to it. After each there may be a gap. */
const plotsOf = memo((steps, latest) => {
  const readings = new Map();
  let hasGap = false;
  const windows = steps.map((step) => step.evidence.window).filter(Boolean);
  const distant = latest && windows.length > 0 && isDistant(latest, windows.at(-1));
  for (const window of latest && !distant ? [...windows, latest] : windows) {
    const times = window.time.map((time) => new Date(time).getTime());
    if (readings.size && !times.some((time) => readings.has(time))) {
      readings.set(times[0] - 1, () => null);
      hasGap = true;
    }
    times.forEach((time, at) => readings.set(time, (field) => window[field]?.[at]));
  }
  if (!readings.size) return null;
  const ordered = [...readings].sort((a, b) => a[0] - b[0]);
  const [first, cleared] = [steps[0], steps.find((step) => step.state === "cleared")];
  const marks = [
    { x: Date.parse(first.onset), name: "onset" },
    ...(cleared ? [{ x: Date.parse(cleared.time), name: "cleared" }] : []),
  ];
  const charts = Object.entries(PLOTS).map(([title, fields]) => {
    const series = Object.entries(fields).map(([field, name]) => ({
      name,
      points: ordered.map(([time, read]) => [time, read(field)]),
    }));
    const band = fields.ua && first.evidence.voltage_limits;
    if (fields.i_residual && first.kind !== "leakage") return null;
    return chart({
      title: band ? `${title}; the shaded band is normal` : title,
      series,
      band,
      marks,
      range: band ? [] : [0],
    });
  });
  return [
    charts,
    hasGap && h("p.quiet.small", "Readings in the gap are not kept."),
    distant && lastReading(latest),
  ];
});

/** On one axis with such a later window, the event would shrink to a sliver. */
function isDistant(later, window) {
  const [start, end] = [window.time[0], window.time.at(-1)].map(Date.parse);
  return end > start && Date.parse(later.time[0]) - end > MOST_SPANS * (end - start);
}

function lastReading(window) {
  const values = Object.values(PLOTS)
    .flatMap(Object.entries)
    .map(([field, name]) => [name, window[field]?.at(-1)])
    .filter(([, value]) => value != null)
    .map(([name, value]) => `${name} ${number(value)}`);
  return h("p.small", `Latest, at ${moment(window.time.at(-1))}: ${values.join(", ")}.`);
}

function evidence({ source, subject, time, confidence, model, evidence: given }) {
  const reasons = given.reasons ?? [];
  const sentences = reasons.filter((reason) => typeof reason === "string");
  const weights = [
    ...Object.entries(given.strongest_features ?? {}).map(([feature, contribution]) => ({
      feature,
      contribution,
      value: given.features?.[feature],
    })),
    ...reasons.filter((reason) => reason.feature),
  ];
  const heaviest = Math.max(...weights.map(({ contribution }) => Math.abs(contribution)));
  const rest = {
    ...Object.fromEntries(Object.entries(given).filter(([name]) => !DRAWN.includes(name))),
    ...given.features,
  };
  return [
    h("p", capital(plain(given.summary))),
    source !== "system" &&
      facts([
        ["As of", moment(time)],
        ["Confidence", percent(confidence)],
        ["Decided by", given.decided_by],
        ["Model", `${model.name} ${model.version}`],
      ]),
    sentences.length > 1 && sentences.slice(1).map((sentence) => h("p", sentence)),
    given.grid_id &&
      h("a", { href: link("switching", given.grid_id, subject) }, "See it on the grid"),
    source === "outage" && h("a", { href: link("regions", subject) }, "See it on the map"),
    given.probabilities &&
      h(
        "figure",
        h("figcaption", "Chances"),
        bars(
          Object.entries(given.probabilities)
            .slice(0, 4)
            .map(([name, share]) => [words(name), share]),
        ),
      ),
    weights.length > 0 &&
      h(
        "figure",
        h("figcaption", "What weighed most"),
        bars(
          weights.map(({ feature, value, contribution }) => [
            `${words(feature)}: ${plain(value)}`,
            Math.abs(contribution) / heaviest,
            `${contribution > 0 ? "+" : ""}${number(contribution)}`,
          ]),
        ),
      ),
    h(
      "details",
      h("summary", "All the evidence"),
      table(
        ["Name", "Value"],
        Object.entries(rest).map(([name, value]) => [
          name,
          words(name),
          h("span.free", plain(value)),
        ]),
      ),
    ),
  ];
}
