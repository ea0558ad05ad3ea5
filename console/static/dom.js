// Views describe the page with `h`, and `patch` changes only what differs. Elements therefore
// outlive updates, and with them focus, selection, scrolling and half-typed text.
// A string only ever becomes a text node or an attribute's value.

const SVG = "http://www.w3.org/2000/svg";
const described = new WeakMap();

/** `h("p.note", {key, onclick, ...attributes}, ...children)`. The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const first = children[0];
  const { key, ...attributes } = first?.constructor === Object ? children.shift() : {};
  attributes.class = [...classes, attributes.class].filter(Boolean).join(" ") || null;
  return new Description(tag, key, attributes, children);
}

class Description {
  constructor(tag, key, attributes, children) {
    Object.assign(this, { tag, key, attributes, children });
  }
}

/** Make `parent` hold these children. `false` and `null` keep their place, and show nothing. */
export function patch(parent, children) {
  const spare = new Map([...parent.childNodes].map((node) => [described.get(node)?.place, node]));
  const nodes = [];
  for (const [place, child] of placed(children, "")) {
    const node = spare.get(place) ?? create(parent, child);
    spare.delete(place);
    update(node, child, place);
    nodes.push(node);
  }
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  // Moving an element blurs it, so the others move around the one that holds the focus.
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function* placed(children, path) {
  for (const [index, child] of children.entries()) {
    if (Array.isArray(child)) yield* placed(child, `${path}${index}.`);
    else if (child instanceof Description) {
      yield [`${path}${child.tag} ${child.key === undefined ? index : `=${child.key}`}`, child];
    } else if (child || child === 0) yield [`${path}${index}`, String(child)];
  }
}

function create(parent, child) {
  if (typeof child === "string") return document.createTextNode(child);
  const drawn = child.tag === "svg" || parent.namespaceURI === SVG;
  return drawn ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function update(node, child, place) {
  const before = described.get(node)?.child;
  described.set(node, { place, child });
  if (child === before) return;
  if (typeof child === "string") {
    node.data = child;
    return;
  }
  const options = node.length;
  for (const name of Object.keys({ ...before?.attributes, ...child.attributes })) {
    const value = child.attributes[name];
    if (value === before?.attributes[name]) continue;
    if (name.startsWith("on")) node[name] = value || null;
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else if (name.startsWith("aria-") && value != null) node.setAttribute(name, value);
    else if (value == null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : value);
  }
  patch(node, child.children);
  // A select has no such attribute, and can take its value only once it has its options.
  const { value } = child.attributes;
  const changed = value !== before?.attributes.value || node.length !== options;
  if (child.tag === "select" && value !== undefined && changed) node.value = value;
}

/** Remember the last result for as long as the arguments are the same. */
export function memo(compute) {
  let last, result;
  return (...given) => {
    if (!last?.every((each, at) => each === given[at])) [last, result] = [given, compute(...given)];
    return result;
  };
}
