// Incidents by priority. However many there are, the list reads and shows only the most urgent.

import { address, request } from "../api.js";
import { h } from "../dom.js";
import { capital, count, moment } from "../format.js";
import { redraw, watch } from "../live.js";
import { Steady, button, empty, link, pin, row, symbol, unloaded } from "../widgets.js";
import { incidentDetail, standing } from "./incident.js";

const PRIORITIES = ["critical", "high", "medium", "low"];
const ACTIVE = ["unacknowledged", "acknowledged"];
const LEVELS = [
  ["region", "feeder"],
  ["transformer", "many", "asset", "command", "service"],
  ["meter"],
];
const [ROWS, MOST_ROWS] = [50, 500];

const byPriority = (...states) =>
  PRIORITIES.map((priority) => ({ state: states, priority: [priority] }));
/** Each tab's queries, in the order shown. Acknowledging moves no row of the first. */
const TABS = {
  open: [...byPriority(...ACTIVE), ...byPriority("returned")],
  unacknowledged: [...byPriority("unacknowledged"), ...byPriority("returned")],
  shelved: byPriority("shelved"),
  closed: [{ state: ["closed"], priority: PRIORITIES }],
};
const NOTHING = {
  open: "No open incidents",
  unacknowledged: "Nothing to acknowledge",
  shelved: "Nothing is shelved",
  closed: "No closed incidents",
};

const COUNTS = address("incident-counts");
let [tab, most, steady] = ["open", ROWS, new Steady()];

function counted(counts, { state, priority }) {
  return state
    .flatMap((each) => priority.map((level) => counts[each]?.[level] ?? 0))
    .reduce((a, b) => a + b);
}

/** The active incidents of each priority, for the top of every view and the window's title. */
export function tally() {
  const counts = watch(COUNTS, 5, { news: true }).data;
  if (!counts) return null;
  const waiting = counted(counts, { state: ["unacknowledged", "returned"], priority: PRIORITIES });
  const levels = PRIORITIES.map((level) => {
    const [active, unseen] = [ACTIVE, ["unacknowledged"]].map((state) =>
      counted(counts, { state, priority: [level] }),
    );
    return h(
      "span",
      { title: `${level}: ${active} active, ${unseen} unacknowledged` },
      symbol(level, { hollow: !unseen }),
      `× ${count(active)}`,
    );
  });
  return {
    title: waiting ? `(${count(waiting)}) ` : "",
    element: h(
      "a.tally",
      { href: link("incidents"), title: "Active incidents by priority" },
      levels,
    ),
  };
}

async function mostUrgent(queries, wanted) {
  const counts = await request("GET", COUNTS);
  let total = 0;
  const pages = queries.map((query) => {
    const there = counted(counts, query);
    const limit = wanted - total;
    total += there;
    return there && limit > 0 ? widestFirst(query, limit, there > limit) : [];
  });
  // One that changed between two requests is in both answers.
  const found = new Map(
    (await Promise.all(pages)).flat().map((incident) => [incident.id, incident]),
  );
  return { total, incidents: [...found.values()] };
}

/** Within a priority the widest come first, so that a flood of single meters hides no feeder. */
async function widestFirst(query, limit, tooMany) {
  if (query === TABS.closed[0]) return gather(query, limit);
  const groups = tooMany ? LEVELS.map((level) => ({ ...query, level })) : [query];
  const found = [];
  for (const group of groups) {
    if (found.length < limit) found.push(...(await gather(group, limit - found.length)));
  }
  const rank = ({ location }) => LEVELS.findIndex((levels) => levels.includes(location.level));
  return found.sort((a, b) => rank(a) - rank(b));
}

/** A page can be short and yet not be the last. */
async function gather(query, limit) {
  const { items, next } = await request("GET", address("incidents", { ...query, limit }));
  return next && items.length < limit
    ? [...items, ...(await gather({ ...query, cursor: next }, limit - items.length))]
    : items;
}

export function incidentsView(selected) {
  const resource = watch(`incidents ${tab}`, 5, {
    news: true,
    read: () => mostUrgent(TABS[tab], most),
  });
  const { total = 0, incidents = [] } = resource.data ?? {};
  const listed = steady.order(incidents, (incident) => incident.id);
  if (listed.length) selected ??= pin("incidents", listed[0].id);
  const current = listed.find((incident) => incident.id === selected);
  function showMore() {
    [most, resource.askedAt] = [Math.min(most + ROWS, MOST_ROWS), -Infinity];
  }
  return [
    h(
      "section.list",
      h(
        "header",
        h(
          "div.tabs",
          { role: "group", "aria-label": "Which incidents" },
          Object.keys(TABS).map(tabButton),
        ),
      ),
      h(
        "div.rows",
        { key: tab, ...steady.handlers },
        listed.map((incident) => entry(incident, incident.id === selected, !current)),
        !listed.length && (resource.data ? empty(NOTHING[tab]) : unloaded(resource)),
        total > most && most < MOST_ROWS && h("p.more", button("Show more", showMore)),
      ),
      h(
        "footer",
        total > most
          ? `${count(incidents.length)} of ${count(total)} shown`
          : `${count(total)} ${tab}`,
        steady.held && h("strong", " · order held under the pointer"),
      ),
    ),
    h(
      "section.detail",
      { key: selected },
      selected
        ? incidentDetail(selected, current)
        : empty("No incident chosen", "One opens here with its readings and evidence."),
    ),
  ];
}

function tabButton(name) {
  function choose() {
    [tab, most, steady] = [name, ROWS, new Steady()];
    redraw();
  }
  return button(capital(name), choose, { "aria-pressed": name === tab });
}

function entry(incident, selected, noneSelected) {
  const { id, title, priority, state, active, onset, gone } = incident;
  const unseen = state === "unacknowledged";
  return row(
    link("incidents", id),
    selected,
    { class: gone ? "gone" : !unseen && "seen", title, ...(noneSelected && { tabindex: 0 }) },
    symbol(priority, { hollow: !active || gone }),
    h("span.text", h("strong", title), h("span.quiet", capital(incident.summary))),
    h(
      "span.text.end",
      h(
        "span",
        { class: unseen && !gone && "tag strong" },
        gone ? "left this list" : standing(incident),
      ),
      h("span.quiet", moment(onset)),
    ),
  );
}
