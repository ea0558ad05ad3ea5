// The form in which a switching sheet is entered.

import { h, memo } from "../dom.js";
import { devicesOf } from "../draw/grid.js";
import { words } from "../format.js";
import { drawNow, live, redraw } from "../live.js";
import { button, form } from "../widgets.js";

const MOST_STEPS = 100;
const MOST_SUGGESTIONS = 5000;
const CUTS = { cuts_load_mw: "Load to cut, MW", cuts_generation_mw: "Generation to cut, MW" };
/** The numbers that each operation takes. */
const OPERATIONS = {
  open: CUTS,
  close: {},
  set_state: CUTS,
  earth: {},
  unearth: {},
  tap: { tap: "Position" },
  set_point: { p_mw: "MW", q_mvar: "Mvar", voltage_pu: "Voltage, pu" },
};
const STATES = ["running", "hot_standby", "cold_standby", "maintenance"];

let made = 0;
const blank = () => ({ key: made++, operation: "open", state: STATES[0] });
// Kept here, the draft outlasts a visit to another view.
const draft = { name: "", steps: [blank()] };

const suggestions = memo((grid) => {
  const byName = Map.groupBy(
    devicesOf(grid).slice(0, MOST_SUGGESTIONS),
    (device) => device.name || device.id,
  );
  const options = [...byName].flatMap(([name, devices]) =>
    devices.map(({ id }) =>
      h("option", devices.length > 1 ? { value: id, label: name } : { value: name, label: id }),
    ),
  );
  return h("datalist", { id: "devices" }, options);
});

export function sheetForm(grid, assess) {
  function add() {
    draft.steps.push(blank());
    drawNow();
    [...document.querySelectorAll(".sheet input[list]")].at(-1).focus();
  }
  // A sheet replaces its namesake, so one person's unnamed tries do not pile up.
  const submit = () =>
    assess({
      command_id: draft.name.trim() || `Draft by ${live.session.name}`,
      steps: draft.steps.map(asStep),
    });
  return form(
    { class: "sheet card" },
    submit,
    h("h3", "New sheet: it is assessed, and nothing is operated"),
    draft.steps.map(stepFields),
    h(
      "div.controls",
      button("Add a step", add, { disabled: draft.steps.length >= MOST_STEPS }),
      h("input", { ...bound(draft, "name", "Name (optional)"), maxlength: 128 }),
      h("button.primary", "Assess"),
    ),
    suggestions(grid),
  );
}

function asStep(step) {
  const given = Object.keys(OPERATIONS[step.operation]).filter((name) => step[name]);
  return {
    device: step.device,
    operation: step.operation,
    ...Object.fromEntries(given.map((name) => [name, Number(step[name])])),
    ...(step.operation === "set_state" && { state: step.state }),
    ...(mayParallel(step) && step.approved && { parallel_approved: true }),
  };
}

const mayParallel = ({ operation, state }) =>
  operation === "close" || (operation === "set_state" && state === "running");

function bound(record, field, label) {
  function oninput({ target }) {
    record[field] = target.value;
    redraw();
  }
  return { key: field, value: record[field], placeholder: label, "aria-label": label, oninput };
}

function stepFields(step, at) {
  const choice = (field, label, options) =>
    h(
      "select",
      bound(step, field, label),
      options.map((value) => h("option", { value }, words(value))),
    );
  const replaceWith =
    (start, length, ...steps) =>
    () => {
      draft.steps.splice(start, length, ...steps);
      redraw();
    };
  const approve = ({ target }) => (step.approved = target.checked);
  return h(
    "div.controls",
    { key: step.key, role: "group", "aria-label": `Step ${at + 1}` },
    h("span.number", at + 1),
    h("input", { ...bound(step, "device", "Device"), list: "devices", required: true }),
    choice("operation", "Operation", Object.keys(OPERATIONS)),
    step.operation === "set_state" && choice("state", "State", STATES),
    Object.entries(OPERATIONS[step.operation]).map(([field, label]) =>
      h("input", { ...bound(step, field, label), type: "number", step: "any" }),
    ),
    mayParallel(step) &&
      h(
        "label",
        h("input", { type: "checkbox", checked: step.approved, onchange: approve }),
        "Paralleling is approved",
      ),
    h("span.spacer"),
    button("↑", replaceWith(at - 1, 2, step, draft.steps[at - 1]), {
      "aria-label": "Move up",
      disabled: !at,
    }),
    button("✕", replaceWith(at, 1), { "aria-label": "Remove", disabled: draft.steps.length === 1 }),
  );
}
