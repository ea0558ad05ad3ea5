// Parts that several views share.

import { h } from "./dom.js";
import { percent, words } from "./format.js";
import { live } from "./live.js";

const SQUARE = "M2 2H22V22H2Z";
const TRIANGLE = "M12 0 24 22H0Z";
const DIAMOND = "M12 0 24 12 12 24 0 12Z";
const CIRCLE = "M2 12a10 10 0 1 0 20 0a10 10 0 1 0 -20 0";

/** Each level has its own shape and sign, as well as its colour. */
const SYMBOLS = {
  critical: [SQUARE, "1"],
  high: [TRIANGLE, "2"],
  medium: [DIAMOND, "3"],
  low: [CIRCLE, "4"],
  dangerous: [SQUARE, "✕"],
  risky: [TRIANGLE, "!"],
  cannot_assess: [DIAMOND, "?"],
  pending: [CIRCLE, "…"],
  safe: [CIRCLE, "✓"],
};

export function shape(level, sign = SYMBOLS[level][1]) {
  const [outline] = SYMBOLS[level];
  const baseline = outline === TRIANGLE ? 19.5 : 16.5;
  return h(
    "g.shape",
    { class: level },
    h("path", { d: outline }),
    h("text", { x: 12, y: baseline }, sign),
  );
}

export function symbol(level, { hollow = false } = {}) {
  const attributes = { viewBox: "-1 -1 26 26", role: "img", "aria-label": words(level) };
  return h("svg.symbol", { ...attributes, class: hollow && "hollow" }, shape(level));
}

export const link = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/** Put a default choice in the address, so that a newcomer never displaces what is being read. */
export function pin(view, choice) {
  history.replaceState(null, "", link(view, choice));
  return choice;
}

export const isOperator = () => live.session.role === "operator";
export const empty = (title, advice) =>
  h("div.empty", h("strong", title), advice && h("p", advice));
export const unloaded = ({ error }) =>
  error ? empty("Not available", error.message) : empty("Loading…");
export const card = (title, ...children) =>
  h("section.card", { key: title }, h("h3", title), children);

/** Pairs of a name and its value. Those without a value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

/** A heading that starts with "#" is of a column of numbers. Rows are `[key, ...cells]`. */
export function table(headings, rows) {
  const aligned = (column) => ({ class: headings[column].startsWith("#") && "number" });
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        headings.map((name, column) => h("th", aligned(column), name.replace("#", ""))),
      ),
    ),
    h(
      "tbody",
      rows.map(([key, ...cells]) =>
        h(
          "tr",
          { key },
          cells.map((cell, column) => h("td", aligned(column), cell)),
        ),
      ),
    ),
  );
}

/** Rows of `[name, share of the full length, text]`. */
export function bars(rows) {
  return h(
    "div.bars",
    rows.map(([name, share, text = percent(share)]) => [
      h("span", name),
      h("span.bar", { "--share": share }),
      h("span.number", text),
    ]),
  );
}

/** One entry of a view's list. J and K move among them. */
export function row(href, selected, attributes, ...children) {
  const own = { key: href, href, "aria-current": selected, tabindex: selected ? 0 : -1 };
  return h("a.row", { ...own, ...attributes }, children);
}

/** A form that hands `submit` its fields and the button pressed, one submission at a time. */
export function form(attributes, submit, ...children) {
  async function onsubmit(event) {
    event.preventDefault();
    const { target, submitter } = event;
    if (target.ariaBusy) return;
    target.ariaBusy = "true";
    try {
      await submit(Object.fromEntries(new FormData(target, submitter)), target);
    } finally {
      target.ariaBusy = null;
    }
  }
  return h("form", { autocomplete: "off", ...attributes, onsubmit }, children);
}

export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, label);

const STILL = 15_000;

/** Keeps a list's rows where they are while a pointer is at work on it. */
export class Steady {
  #movedAt = -Infinity;
  #shown = [];
  /** Whether the rows are not as they would be without the pointer. */
  held = false;

  handlers = {
    onpointermove: () => (this.#movedAt = performance.now()),
    onpointerleave: () => this.release(),
  };

  release() {
    this.#movedAt = -Infinity;
  }

  /** While held, newcomers go last, and what has left stays in its place, marked `gone`. */
  order(items, keyOf) {
    let shown = items;
    if (performance.now() - this.#movedAt < STILL) {
      const fresh = new Map(items.map((item) => [keyOf(item), item]));
      shown = this.#shown.map((old) => fresh.get(keyOf(old)) ?? { ...old, gone: true });
      for (const old of this.#shown) fresh.delete(keyOf(old));
      shown = [...shown, ...fresh.values()].slice(
        0,
        Math.max(this.#shown.length, 2 * items.length),
      );
    }
    this.held = shown.some((item, at) => item !== items[at]);
    return (this.#shown = shown);
  }
}
