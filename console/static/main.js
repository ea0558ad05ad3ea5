// The frame around the views: sign-in, navigation, staleness and the keyboard.

import { address, request } from "./api.js";
import { h, patch } from "./dom.js";
import { capital, second, zone } from "./format.js";
import { doubts, drawNow, live, redraw, serverTime, setSession, start, tell } from "./live.js";
import { incidentsView, tally } from "./views/incidents.js";
import { modelsView } from "./views/models.js";
import { pipelineView } from "./views/pipeline.js";
import { regionsView } from "./views/regions.js";
import { switchingView } from "./views/switching.js";
import { button, empty, form, link, table } from "./widgets.js";

const VIEWS = new Map([
  ["incidents", ["Incidents", incidentsView]],
  ["regions", ["Regions", regionsView]],
  ["switching", ["Switching", switchingView]],
  ["models", ["Models", modelsView]],
  ["pipeline", ["Pipeline", pipelineView]],
]);
const KEYS = [
  ["1 to 5", "Go to a view"],
  ["J, K", "Next and previous in the list; in it, the arrows too"],
  ["A", "Acknowledge the incident"],
  ["S", "Shelve or unshelve it"],
  ["C", "Comment on it"],
  ["L", "Confirm or correct its label"],
  ["N", "Enter a new switching sheet"],
  ["+, −, arrows", "Zoom and move a drawing that has the focus"],
  ["Esc", "Leave a field, or close a message"],
  ["?", "This list"],
];
const NOTICE_SHOWN = 4000;
let signInProblem = null;

function route() {
  try {
    const [name, ...rest] = location.hash.split("/").slice(1).map(decodeURIComponent);
    if (VIEWS.has(name)) return [name, ...rest];
  } catch {
    // A mangled address leads to the first view.
  }
  return ["incidents"];
}

function page() {
  if (live.session === null) return [signIn()];
  const [name, ...selection] = route();
  const [title, view] = VIEWS.get(name);
  const reasons = doubts();
  const counts = live.session && tally();
  const stale = reasons.length > 0;
  document.title = `${stale ? "STALE · " : ""}${counts?.title ?? ""}${title} · Gridwarden`;
  return [
    h(
      "header.top",
      brand(),
      h(
        "nav",
        { "aria-label": "Views" },
        [...VIEWS].map(([each, [label]], index) =>
          h(
            "a",
            {
              href: link(each),
              "aria-current": each === name && "page",
              "aria-keyshortcuts": index + 1,
            },
            label,
          ),
        ),
      ),
      counts?.element,
      h("span.clock", `${second(serverTime())} ${zone}`),
      live.session && account(live.session),
      button("?", () => document.querySelector("dialog").showModal(), {
        "aria-label": "Keys",
        "aria-keyshortcuts": "?",
      }),
    ),
    h(
      "main",
      { key: name, class: `${name} ${stale ? "stale" : ""}` },
      live.session ? attempt(view, selection) : empty("Connecting…"),
    ),
    // It is always there, so that nothing moves when the data goes stale.
    h(
      "footer.freshness",
      { class: stale && "stale" },
      h(
        "strong",
        { role: "status" },
        stale ? "Stale: this may not be the present" : live.heartbeat ? "Live" : "Connecting",
      ),
      h("span", reasons.join(" ")),
    ),
    notice(),
    h(
      "dialog",
      { "aria-label": "Keys" },
      table(
        ["Key", "Does"],
        KEYS.map(([key, does]) => [key, h("kbd", key), does]),
      ),
      h("form", { method: "dialog" }, h("button", "Close")),
    ),
  ];
}

/** A view that throws must not leave its last picture standing under the word "Live". */
function attempt(view, selection) {
  try {
    return view(...selection);
  } catch (error) {
    reportError(error);
    return empty("This view cannot be drawn", error.message);
  }
}

const brand = () => h("h1", h("img", { src: "static/icon.svg", alt: "" }), "Gridwarden");

function account({ name, role, open }) {
  async function signOut() {
    try {
      await request("DELETE", address("session"));
      // The next person finds no drafts.
      location.reload();
    } catch (error) {
      tell(`Still signed in: ${error.message}`, { failed: true });
    }
  }
  return h("span.account", `${name} · ${role}`, !open && button("Sign out", signOut));
}

function signIn() {
  async function submit({ token }) {
    try {
      setSession(await request("POST", address("session"), { token }));
      signInProblem = live.session
        ? null
        : "A publisher cannot read. Sign in as a viewer or an operator.";
    } catch (error) {
      signInProblem = capital(error.message);
      redraw();
    }
  }
  document.title = "Sign in · Gridwarden";
  return form(
    { class: "sign-in card" },
    submit,
    brand(),
    h(
      "label",
      "Access token",
      h("input", { name: "token", type: "password", required: true, autofocus: true }),
    ),
    h("button.primary", "Sign in"),
    h("p", { role: "alert" }, signInProblem),
  );
}

/** A failure stays until it is closed. */
function notice() {
  const { text, failed, at } = live.notice ?? {};
  const shown = failed || performance.now() - at < NOTICE_SHOWN;
  return h(
    "div.notice",
    { role: "status", class: failed && "failed" },
    shown && [text, failed && button("Close", closeNotice)],
  );
}

const closeNotice = () => tell(null);

function moveInList(step) {
  const rows = [...document.querySelectorAll("a.row")];
  const at = rows.findIndex((each) => each.ariaCurrent === "true");
  const next = rows[at < 0 ? 0 : at + step];
  next?.focus();
  next?.click();
}

/** A key presses or focuses the control that names it in `aria-keyshortcuts`. */
function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]"))
    return;
  const typing = event.target.matches("input, select, textarea");
  if (event.key === "Escape") return typing ? event.target.blur() : closeNotice();
  if (typing) return;
  const key = event.key.toUpperCase();
  const arrows = event.target.matches("a.row") ? { ARROWDOWN: 1, ARROWUP: -1 } : {};
  const step = { J: 1, K: -1, ...arrows }[key];
  const control = document.querySelector(`[aria-keyshortcuts="${CSS.escape(key)}"]`);
  if (!step && !control) return;
  event.preventDefault();
  if (step) moveInList(step);
  else if (control.matches("input, select")) control.focus();
  else if (!event.repeat) control.click();
  // The next key must meet the page that this one asked for.
  drawNow();
}

addEventListener("hashchange", drawNow);
addEventListener("keydown", onKey);
start(() => patch(document.body, page()));
