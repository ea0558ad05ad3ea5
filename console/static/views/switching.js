// Commands and switching sheets, with their verdicts on a drawing of the grid.

import { address } from "../api.js";
import { h, memo } from "../dom.js";
import { gridDrawing } from "../draw/grid.js";
import { Viewport } from "../draw/viewport.js";
import { capital, count, moment, number, plural, words } from "../format.js";
import { redraw, send, serverTime, tell, watch } from "../live.js";
import { Steady, button, empty, link, isOperator, row, symbol, unloaded } from "../widgets.js";
import { sheetForm } from "./sheet.js";

const MOST_LISTED = 100;
// An answer can reach the page a moment before the list has it.
const LIST_DELAY = 2500;
const viewport = new Viewport();
const steady = new Steady();
let entering = false;
/** The assessment on show. It stays there, marked as over, after the service has dropped it. */
let shown = null;
let answeredAt = -Infinity;

const keyOf = ({ grid_id: grid, command_id: command }) => link("switching", grid, command);
const stepsOf = (assessment) =>
  (assessment.steps.length ? assessment.steps : [assessment]).map((step, at) => ({
    ...step,
    number: assessment.steps_done + at + 1,
  }));
const phrase = (step) => `${capital(words(step.operation ?? "?"))} ${step.device ?? ""}`;
const hasExpired = (assessment) => Date.parse(assessment.expires) < serverTime();
const drawing = memo((grid, assessment) =>
  gridDrawing(grid, assessment ? stepsOf(assessment) : []),
);

export function switchingView(gridId, commandId) {
  const grids = watch(address("grids"), 5);
  if (!grids.data) return unloaded(grids);
  if (!grids.data.length)
    return empty("No grid yet", "Publish a grid, and commands are assessed against it.");
  gridId ??= grids.data[0].id;
  const grid = watch(address(`grids/${encodeURIComponent(gridId)}`), 2);
  const assessments = watch(address("assessments", { grid_id: gridId }), 1).data ?? [];
  const latest = assessments.toSorted(
    (a, b) => Date.parse(b.time) - Date.parse(a.time) || a.command_id.localeCompare(b.command_id),
  );
  const listed = steady.order(latest.slice(0, MOST_LISTED), keyOf);

  if (shown?.grid_id !== gridId || (commandId && shown.command_id !== commandId)) shown = null;
  commandId ??= (shown ?? latest.find((each) => each.steps.length) ?? latest[0])?.command_id;
  const current = latest.find((each) => each.command_id === commandId);
  const justAnswered = performance.now() - answeredAt < LIST_DELAY;
  if (current && !(justAnswered && Date.parse(current.time) < Date.parse(shown?.time)))
    shown = current;
  const over = shown && (hasExpired(shown) || !(current || justAnswered));

  async function assess(command) {
    const answer = await send("assess", { ...command, grid_id: gridId });
    if (answer?.verdict)
      [shown, answeredAt, location.hash] = [answer, performance.now(), keyOf(answer)];
    else if (answer)
      tell("No worker has answered yet. The sheet is listed once one does.", { failed: true });
  }
  function toggleForm() {
    entering = !entering;
    redraw();
    if (entering) setTimeout(() => document.querySelector(".sheet input[list]")?.focus());
  }

  return [
    h(
      "section.list",
      h(
        "header",
        grids.data.length === 1 ? h("h2", gridId) : gridChooser(grids.data, gridId),
        isOperator() &&
          button(entering ? "Close the form" : "New sheet", toggleForm, {
            "aria-keyshortcuts": "N",
          }),
      ),
      h(
        "div.rows",
        steady.handlers,
        listed.map((each) => entry(each, each.command_id === commandId)),
        !listed.length &&
          empty(
            "No open commands",
            "A command is listed until it is carried out, replaced or too old.",
          ),
      ),
    ),
    h(
      "section.detail.fitted",
      entering && grid.data && sheetForm(grid.data, assess),
      shown && verdicts(shown, over),
      h(
        "div.card.fill",
        grid.data
          ? [gridState(grid.data), viewport.draw(drawing(grid.data, over ? null : shown))]
          : unloaded(grid),
      ),
    ),
  ];
}

function gridChooser(grids, chosen) {
  const onchange = (event) => (location.hash = link("switching", event.target.value));
  const options = grids.map(({ id }) => h("option", { key: id, value: id }, id));
  return h("select", { value: chosen, "aria-label": "Grid", onchange }, options);
}

function gridState({ buses, version, confirmed }) {
  const dead = buses.filter((bus) => !bus.supplied && !bus.internal).length;
  const age = confirmed ? `, confirmed ${moment(confirmed)}` : "";
  return h(
    "h3",
    `The grid now: version ${count(version)}${age}`,
    dead > 0 && h("span.tag.strong", `Dead buses: ${count(dead)}`),
  );
}

function entry(assessment, selected) {
  const { command_id: id, verdict, steps, time, gone } = assessment;
  return row(
    keyOf(assessment),
    selected,
    { class: gone && "gone" },
    symbol(verdict, { hollow: hasExpired(assessment) }),
    h(
      "span.text",
      h("strong", id),
      h(
        "span.quiet",
        steps.length ? `Sheet, ${plural(steps.length, "step")} to go` : phrase(assessment),
      ),
    ),
    h(
      "span.text.end",
      h("span", hasExpired(assessment) ? "expired" : words(verdict)),
      h("span.quiet", moment(time)),
    ),
  );
}

function verdicts(assessment, over) {
  const { command_id: id, verdict, expires, steps_done: done, proposed_order: order } = assessment;
  const steps = stepsOf(assessment);
  return h(
    "section.card.verdicts",
    { class: over && "over" },
    h(
      "header",
      symbol(verdict, { hollow: over }),
      h(
        "h2",
        `${id} ${over ? "was" : "is"} ${verdict === "cannot_assess" ? "not assessable" : verdict}`,
      ),
      over
        ? h("span.tag.strong", "No longer valid: assess it again before acting")
        : h(
            "span.quiet",
            `${plural(steps.length, "step")}, judged ${moment(assessment.time)}, valid until ${moment(expires)}`,
          ),
    ),
    done > 0 && h("p.quiet", `${plural(done, "step")} carried out.`),
    h(
      "ol.steps",
      steps.map((step) =>
        h(
          "li",
          h("span.number", step.number),
          h("strong", phrase(step)),
          h("span.verdict", symbol(step.verdict, { hollow: over }), words(step.verdict)),
          h(
            "span",
            step.reasons.join(" "),
            step.lost_load_mw > 0 && h("span.tag", `${number(step.lost_load_mw)} MW cut off`),
            step.provisional &&
              h("span.quiet", ` The forest's first opinion: ${step.provisional}.`),
          ),
        ),
      ),
    ),
    order &&
      h(
        "p.proposal",
        `In the order ${order.join(", ")} the sheet is ${assessment.proposed_verdict}.`,
      ),
  );
}
