// Builds elements. A string only ever becomes a text node or an attribute's value, never markup.

const SVG = "http://www.w3.org/2000/svg";
let lastId = 0;

export const newId = () => `id-${++lastId}`;

/** `h("a.chip", {href}, "text")`. The attributes are optional; `onclick` and the like listen. */
export function h(selector, ...rest) {
  return build((tag) => document.createElement(tag), selector, rest);
}

export function svg(selector, ...rest) {
  return build((tag) => document.createElementNS(SVG, tag), selector, rest);
}

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...present(rest));
  return element;
}

const present = (children) => children.flat(Infinity).filter(Boolean);

/**
 * Makes `parent` hold the like of `children`, changing only what differs, so that a refresh keeps
 * the focus, the selection and the scroll position. Rows that may move need a `data-key`.
 */
export function render(parent, ...children) {
  patchChildren(parent, [...h("div", children).childNodes]);
}

function patchChildren(parent, wanted) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spare = groupBy(parent.childNodes, identity);
  const nodes = wanted.map((node) => patch(spare.get(identity(node))?.shift(), node));
  setChildren(parent, nodes);
}

function patch(old, node) {
  if (!old) return node;
  if (old instanceof Text) {
    if (old.data !== node.data) old.data = node.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, [...node.childNodes]);
  return old;
}

/** Unlike `replaceChildren`, it leaves alone those that stay. */
export function setChildren(parent, nodes) {
  const kept = new Set(nodes);
  const focused = document.activeElement;
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  nodes.forEach((node, place) => {
    if (parent.childNodes[place] !== node) parent.insertBefore(node, parent.childNodes[place]);
  });
  if (document.activeElement !== focused) focused?.focus({ preventScroll: true }); // it has moved
}

export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
