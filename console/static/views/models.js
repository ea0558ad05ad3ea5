// The models that serve, how well they do, and their promotion and rollback.

import { address } from "../api.js";
import { h } from "../dom.js";
import { chart } from "../draw/chart.js";
import { capital, count, moment, number, percent, plural, words } from "../format.js";
import { redraw, send, tell, watch } from "../live.js";
import {
  bars,
  button,
  card,
  empty,
  facts,
  form,
  link,
  isOperator,
  row,
  table,
  unloaded,
} from "../widgets.js";

const [MOST_ROWS, MOST_CANDIDATES] = [10, 3];
/** The decision that waits for the operator's second press. It names a version, which cannot shift. */
let asked = null;

const latest = (list) => list.slice(-MOST_ROWS).toReversed();

export function modelsView(selected) {
  const resource = watch(address("models"), 2);
  const models = resource.data;
  if (!models) return unloaded(resource);
  if (!models.length)
    return empty("No models yet", "They are listed once a worker runs with learning enabled.");
  const chosen = models.find((model) => model.name === selected) ?? models[0];
  return [
    h(
      "section.list",
      h("header", h("h2", "Models")),
      h(
        "div.rows",
        models.map((model) => entry(model, model === chosen)),
      ),
    ),
    h(
      "section.detail",
      { key: chosen.name },
      heading(chosen),
      quality(chosen),
      candidates(chosen),
      versions(chosen),
      lessons(chosen),
      history(chosen),
      confirmation(chosen),
    ),
  ];
}

function entry({ name, serving, quality: scores, labels, candidates: rivals }, selected) {
  return row(
    link("models", name),
    selected,
    {},
    h("span.text", h("strong", name), h("span.quiet", `version ${serving}`)),
    rivals.some((each) => each.ready) && h("span.tag.strong", "to approve"),
    h(
      "span.text.end",
      h("span", scores ? `${percent(scores.accuracy)} right` : "not measured"),
      h("span.quiet", plural(labels.learned, "label")),
    ),
  );
}

function heading({ name, serving, promotion, labels, drifts }) {
  const drift = drifts.at(-1);
  return h(
    "section.card",
    h("h2", name),
    facts([
      ["Serving", serving],
      ["Promotion", promotion === "approval" ? "on approval" : "automatic"],
      ["Labels learned", count(labels.learned)],
      ["Corrected", labels.corrected > 0 && count(labels.corrected)],
      [
        "Taken back",
        labels.withdrawn + labels.undone > 0 && count(labels.withdrawn + labels.undone),
      ],
      [
        "Drift",
        drift
          ? `errors ${percent(drift.error_before)} → ${percent(drift.error_after)} at ${moment(drift.time)}`
          : "none seen",
      ],
    ]),
  );
}

function quality({ quality: now, history: past, drifts, log, labels }) {
  if (!now)
    return card(
      "Rolling quality",
      empty("No labels yet", "Confirm or correct incidents, or publish labels."),
    );
  const points = [...past, now];
  // Labels that come in bulk share one time, and are then plotted in their order.
  const counted = new Set(points.map((each) => each.time)).size < points.length / 2;
  const series = Object.entries({ accuracy: "Accuracy", macro_f1: "Macro-F1", auc: "AUC" }).map(
    ([field, name]) => ({
      name,
      points: points.map((each, at) => [counted ? at + 1 : Date.parse(each.time), each[field]]),
    }),
  );
  const marks = [
    ...drifts.slice(-1).map(({ time }) => ({ x: Date.parse(time), name: "drift" })),
    ...log.slice(-1).map(({ time, action }) => ({ x: Date.parse(time), name: action })),
  ].sort((a, b) => a.x - b.x);
  const recalls = Object.entries(now.recalls).map(([name, share]) => [
    `${words(name)} (${count(labels.by_class[name] ?? 0)})`,
    share,
  ]);
  return card(
    "Rolling quality",
    h(
      "div.columns.wide-left",
      chart({
        title: `On the latest ${plural(now.labels, "label")}, each scored before it was learned`,
        series,
        marks,
        counted,
        range: [0, 1],
        height: 190,
      }),
      h("figure", h("figcaption", "Recall by class (labels learned)"), bars(recalls)),
    ),
  );
}

function decide(model, action, version, label) {
  function ask() {
    asked = { model: model.name, action, version, label };
    redraw();
    setTimeout(() => document.querySelector(".confirmation input")?.focus());
  }
  return isOperator() && button(label, ask, { "aria-label": `${label} ${version}` });
}

function candidates(model) {
  const rows = model.candidates
    .slice(0, MOST_CANDIDATES)
    .map(({ version, method, evidence, ready }) => [
      version,
      [h("strong", version), h("div.quiet", method)],
      count(evidence?.labels ?? 0),
      evidence
        ? `${percent(evidence.candidate.accuracy)} vs ${percent(evidence.serving.accuracy)}`
        : "–",
      ready
        ? h("span.tag.strong", "passed")
        : (evidence?.objection ??
          (evidence
            ? `evidence ${number(evidence.e_value)} of ${number(evidence.needed)} needed`
            : "not begun")),
      decide(model, "promote", version, "Promote"),
    ]);
  const headings = ["Version", "#Tried on", "#Right, vs serving", "Trial", "#"];
  return card(
    model.candidates.length > MOST_CANDIDATES ? "Leading candidates" : "Candidates",
    rows.length ? table(headings, rows) : h("p.quiet", "None. One is made as labels come in."),
  );
}

function versions(model) {
  const serving = model.versions.findIndex((each) => each.version === model.serving);
  const rows = model.versions.map(({ version, method, created, by, learned }, at) => [
    version,
    [h("strong", version), h("div.quiet", method)],
    created ? `${moment(created)}, ${by}` : "configured",
    count(learned),
    at === serving
      ? h("span.tag.strong", "serving")
      : at < serving
        ? decide(model, "rollback", version, "Roll back to")
        : decide(model, "promote", version, "Promote"),
  ]);
  return card("Versions", table(["Version", "Made", "#Labels", "#"], rows.toReversed()));
}

function lessons(model) {
  const rows = latest(model.latest).map(({ event_id: event, label, verdict, by, time }) => [
    undefined,
    moment(time),
    by,
    h("span.free", event),
    words(verdict ?? "–"),
    h(label === verdict ? "span" : "strong", words(label)),
  ]);
  return (
    rows.length > 0 &&
    card("Latest labels", table(["When", "Who", "Event", "The model said", "It was"], rows))
  );
}

function history({ log }) {
  const rows = latest(log).map(({ action, version, time, by, reason }) => [
    undefined,
    time ? moment(time) : "–",
    by,
    `${capital(action)}: ${version}`,
    reason,
  ]);
  return card("Record", table(["When", "Who", "What", "Why"], rows));
}

function confirmation(model) {
  if (asked?.model !== model.name) return null;
  const { action, version, label } = asked;
  function close() {
    asked = null;
    redraw();
  }
  async function submit({ reason }) {
    const body = { model: model.name, version, reason: reason || undefined };
    const answer = await send(`models/${action}`, body);
    if (!answer) return;
    tell(answer.ruling?.message ?? "The decision is recorded, and waits for a learner.");
    close();
  }
  return form(
    { class: "confirmation card controls" },
    submit,
    h("strong", `${label} ${version}? It replaces ${model.serving} on every worker.`),
    h("input.grow", {
      name: "reason",
      placeholder: "Reason, for the record",
      "aria-label": "Reason",
      maxlength: 1000,
    }),
    h("button.primary", "Yes, do it"),
    button("Cancel", close),
  );
}
