// One incident: what and where it is, what can be done with it, and who did what.

import { address } from "../api.js";
import { h } from "../dom.js";
import { capital, count, moment, percent, words } from "../format.js";
import { drawNow, send, serverTime, watch } from "../live.js";
import { bars, button, card, facts, form, isOperator, link, symbol, unloaded } from "../widgets.js";
import { evidenceOf } from "./evidence.js";

const SHELVES = { "15 min": 15, "1 hour": 60, "4 hours": 240, "12 hours": 720, "3 days": 4320 };
const CLAIMS = {
  meter: "Fault",
  cause: "Cause",
  equipment: "Defect",
  dispatch: "Verdict",
  outage: "Outage",
};
const DEEDS = {
  acknowledge: () => "acknowledged",
  shelve: ({ until }) => `shelved until ${moment(until)}`,
  unshelve: () => "unshelved",
  comment: () => "commented",
  confirm: ({ task }) => `confirmed the ${claimName(task)}`,
  correct: ({ task, label }) => `corrected the ${claimName(task)} to ${words(label)}`,
};
/** Unsent comments and labels, by incident. They outlast a look at another one. */
const drafts = new Map();

const inOrder = new Intl.Collator("en", { numeric: true }).compare;
const claimName = (task) => CLAIMS[task]?.toLowerCase() ?? "label";
export const standing = ({ state }) =>
  ({ unacknowledged: "new", returned: "cleared, unseen" })[state] ?? state;

export function incidentDetail(id, listed) {
  const resource = watch(address(`incidents/${encodeURIComponent(id)}`), 5, { news: true });
  const incident = resource.data ?? listed;
  if (!incident) return unloaded(resource);
  const act = (body, success) => send(`incidents/${encodeURIComponent(id)}/actions`, body, success);
  const { alert, readings, evidence } = evidenceOf(incident);
  return [
    headline(incident, isOperator() && !incident.merged_into && actions(incident, alert, act)),
    h(
      "div.columns",
      { class: readings && "wide-left" },
      h("div.stack", readings ?? evidence, affected(incident)),
      h("div.stack", cause(incident), record(incident, act), readings && evidence),
    ),
  ];
}

function headline(incident, controls) {
  const { title, priority, active, location, switching, merged_into: successor } = incident;
  const places = ["transformer", "feeder", "region"].map((level) => [
    capital(level),
    location[level],
  ]);
  return h(
    "section.card.headline",
    h(
      "header",
      symbol(priority, { hollow: !active }),
      h("h2", title),
      h("span.tag", { class: incident.state === "unacknowledged" && "strong" }, standing(incident)),
    ),
    successor &&
      h(
        "p",
        "It is now part of ",
        h("a", { href: link("incidents", successor) }, "a wider incident"),
        ".",
      ),
    switching && explanation(switching),
    facts([
      ["Priority", priority],
      ["Began", moment(incident.onset)],
      ["Cleared", incident.cleared && !active && moment(incident.cleared)],
      ["Shelved until", incident.state === "shelved" && moment(incident.shelved_until)],
      ["Occurrences", incident.occurrences > 1 && count(incident.occurrences)],
      ...places,
      [
        "Affected now",
        incident.affected > 1 && `${count(incident.still_affected)} of ${count(incident.affected)}`,
      ],
      ["Acknowledged by", incident.acknowledged_by],
    ]),
    controls,
  );
}

function explanation({ grid_id: grid, device, time, command_id: command, step }) {
  const asked = command
    ? `on ${step ? `step ${step} of ` : ""}${command}`
    : "with no command, as when protection trips";
  return h(
    "p.proposal",
    h("a", { href: link("switching", grid) }, device),
    ` opened at ${moment(time)}, ${asked}.`,
  );
}

function actions(incident, alert, act) {
  const unseen = ["unacknowledged", "returned"].includes(incident.state);
  const shelve = ({ minutes }) =>
    act(
      { action: "shelve", until: new Date(serverTime() + minutes * 60e3).toISOString() },
      "Shelved.",
    );
  return h(
    "div.acts",
    button("Acknowledge", () => act({ action: "acknowledge" }, "Acknowledged."), {
      class: "primary",
      disabled: !unseen,
      "aria-keyshortcuts": "A",
    }),
    incident.state === "shelved"
      ? button("Unshelve", () => act({ action: "unshelve" }, "Unshelved."), {
          "aria-keyshortcuts": "S",
        })
      : incident.state !== "closed" &&
          form(
            { class: "controls" },
            shelve,
            h(
              "select",
              { name: "minutes", "aria-label": "Shelve for", "aria-keyshortcuts": "S" },
              Object.entries(SHELVES).map(([name, value]) => h("option", { value }, name)),
            ),
            h("button", "Shelve"),
          ),
    // A cause may come later, and then goes last, where it moves no other control.
    incident.claims
      .toSorted((a, b) => (a.task === "cause") - (b.task === "cause"))
      .map((claim) => claimForm(incident, claim, alert, act)),
  );
}

/** Saving the class that was predicted confirms it, and saving another corrects it. */
function claimForm(incident, { task, predicted, label }, alert, act) {
  const models = (watch(address("models"), 30).data ?? []).filter((model) => model.task === task);
  const ofAsset = `equipment/${alert?.evidence.asset_type}`.toLowerCase();
  const model = models.find(({ name }) => name === ofAsset) ?? models[0];
  const key = `${incident.id} ${task}`;
  const chosen = drafts.get(key) ?? label ?? predicted;
  const classes = [...new Set([...(model?.classes ?? []), predicted, label])].filter(Boolean);
  const action = chosen === predicted && chosen ? "confirm" : "correct";
  if (chosen === label) drafts.delete(key);
  const save = () => act({ action, task, label: chosen }, `Recorded: ${words(chosen)}.`);
  function onchange({ target }) {
    drafts.set(key, target.value);
    drawNow();
  }
  const note = (each) => (each === label ? " ✓" : "");
  return form(
    { key: task, class: "controls" },
    save,
    h("span", CLAIMS[task]),
    h(
      "select",
      {
        required: true,
        "aria-label": CLAIMS[task],
        "aria-keyshortcuts": "L",
        value: chosen ?? "",
        onchange,
      },
      !chosen && h("option", { value: "" }, "not known"),
      classes.map((value) => h("option", { key: value, value }, words(value) + note(value))),
    ),
    h("button", { "aria-label": `${capital(action)} the ${claimName(task)}` }, capital(action)),
  );
}

function cause({ cause: found }) {
  if (!found) return null;
  const ranked = Object.entries(found.probabilities).sort((a, b) => b[1] - a[1]);
  return card(
    "Predicted cause",
    h(
      "p",
      h("strong", `${capital(words(found.label))}, ${percent(found.probabilities[found.label])}`),
      found.uncertain && h("span.tag", "uncertain"),
    ),
    bars(ranked.slice(0, 4).map(([name, share]) => [words(name), share])),
    h(
      "p.quiet.small",
      `From fault ${found.fault_id} at ${moment(found.time)}, by ${found.model.name} ${found.model.version}.`,
    ),
  );
}

function affected({ id, affected: total, subjects, kinds, location }) {
  if (total < 2) return null;
  return card(
    location.meters
      ? `Affected: ${count(total)} of ${count(location.meters)} meters here`
      : `Affected: ${count(total)}`,
    Object.keys(kinds).length > 1 &&
      facts(
        Object.entries(kinds).map(([kind, episodes]) => [capital(words(kind)), count(episodes)]),
      ),
    h(
      "p.names",
      { tabindex: 0 },
      subjects.toSorted(inOrder).map((name) => h("span", name)),
      total > subjects.length && h("span", `and ${count(total - subjects.length)} more`),
    ),
    h("a", { href: address("alerts.csv", { incident: id }), download: true }, "Its alerts as CSV"),
  );
}

function record({ id, log }, act) {
  async function comment({ text }, fields) {
    if (!(await act({ action: "comment", text }, "Comment recorded."))) return;
    // What was typed while the request was under way is kept.
    const input = fields.elements.text;
    if (input.value.startsWith(text)) input.value = input.value.slice(text.length);
    drafts.set(id, input.value);
  }
  const field = {
    name: "text",
    value: drafts.get(id),
    oninput: ({ target }) => drafts.set(id, target.value),
  };
  return card(
    "Record",
    isOperator() &&
      form(
        { class: "controls" },
        comment,
        h("input.grow", {
          ...field,
          placeholder: "Add a comment",
          "aria-label": "Comment",
          "aria-keyshortcuts": "C",
          required: true,
          maxlength: 1000,
        }),
        h("button", "Add"),
      ),
    log.length
      ? h(
          "ol.record",
          log
            .toReversed()
            .map((action) =>
              h(
                "li",
                { key: action.id },
                h("span.quiet", moment(action.time)),
                " ",
                h("strong", action.by),
                ` ${DEEDS[action.action](action)}`,
                action.text && h("p", action.text),
              ),
            ),
        )
      : h("p.quiet", "Nobody has acted on it yet."),
  );
}
