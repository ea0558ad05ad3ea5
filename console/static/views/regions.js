// Regions by their risk of an outage.

import { address } from "../api.js";
import { h, memo } from "../dom.js";
import { riskMap } from "../draw/map.js";
import { Viewport } from "../draw/viewport.js";
import { capital, count, moment, percent, plural } from "../format.js";
import { serverTime, watch } from "../live.js";
import { Steady, empty, facts, link, pin, row, unloaded } from "../widgets.js";

const MINUTE = 60e3;
const MOST_LISTED = 100;
// The odds and the least risk at which the service raises an alert.
const [RAISED_ODDS, LEAST_RISK] = [3, 0.1];
const viewport = new Viewport();
const steady = new Steady();

const odds = (share) => share / (1 - share);
const isRaised = (risk) =>
  risk?.probability >= LEAST_RISK &&
  !risk.over &&
  odds(risk.probability) >= RAISED_ODDS * odds(risk.usual);
const chance = ({ risk }) => (risk ? risk.probability - risk.over : -2);
/** A forecast whose 24 hours have passed is marked `over`, and says nothing of the present. */
const dated = memo((regions, now) =>
  regions.map(({ risk, ...region }) => {
    const over = risk && Date.parse(risk.time) + (risk.lead_hours + 24) * 60 * MINUTE < now;
    return { ...region, risk: risk && { ...risk, over } };
  }),
);
const usually = (risk) => (risk.over ? "forecast has lapsed" : `usually ${percent(risk.usual)}`);
const ranked = memo((regions) => regions.toSorted((a, b) => chance(b) - chance(a)));
const select = (name) => (location.hash = link("regions", name));
const map = memo((regions, selected) => riskMap(regions, { selected, isRaised, select }));

export function regionsView(selected) {
  const resource = watch(address("regions"), 2);
  if (!resource.data) return unloaded(resource);
  const regions = dated(resource.data, Math.floor(serverTime() / MINUTE) * MINUTE);
  if (!regions.length)
    return empty("No regions yet", "Publish a map of regions, and weather forecasts for them.");
  const listed = steady.order(ranked(regions).slice(0, MOST_LISTED), (region) => region.name);
  selected ??= pin("regions", listed[0].name);
  const chosen = regions.find((region) => region.name === selected) ?? listed[0];
  return [
    h(
      "section.list",
      h("header", h("h2", "Risk of an outage"), h("span.quiet", plural(regions.length, "region"))),
      h(
        "div.rows",
        steady.handlers,
        listed.map(({ name, risk }) =>
          row(
            link("regions", name),
            name === chosen.name,
            {},
            h(
              "span.text",
              h("strong", name),
              h("span.quiet", risk ? usually(risk) : "no forecast"),
            ),
            isRaised(risk) && h("span.tag.strong", "raised"),
            h("span.bar", { "--share": risk?.probability ?? 0 }),
            h("strong.number", percent(risk?.probability)),
          ),
        ),
        regions.length > MOST_LISTED && h("p.more", `The ${MOST_LISTED} most at risk are listed.`),
      ),
    ),
    h(
      "section.detail.fitted",
      h("div.card.fill", viewport.draw(map(regions, chosen.name))),
      about(chosen),
    ),
  ];
}

function about({ name, population, neighbours, risk }) {
  const { labelled, outage_share: share, mean_probability: mean } = risk?.quality ?? {};
  return h(
    "section.card",
    h("h2", name),
    h("p", risk ? capital(risk.summary) : "No forecast has come for this region."),
    facts([
      ["Forecast issued", risk && moment(risk.time)],
      [
        "Covers",
        risk &&
          (risk.lead_hours ? `24 h, from ${count(risk.lead_hours)} h later` : "the 24 h from then"),
      ],
      ["Population", population && count(population)],
      [
        "Track record",
        labelled > 0 && `${percent(mean)} forecast, ${percent(share)} came, of ${count(labelled)}`,
      ],
      ["Neighbours", neighbours.join(", ")],
    ]),
  );
}
