// Builds and updates the page. A string only ever becomes a text node, so markup in a log or a
// name stays text.

const SVG_TAGS = new Set(["svg", "path", "rect", "circle"]);
const HANDLERS = ["onclick", "onchange", "oninput"];
// These follow from what the reader did, so a live update leaves them alone.
const READERS_OWN = new Set(["open", "aria-busy"]);

/** `h("a.button", {href}, "text")`. Attributes and children that are null or false are left out. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "class") classes.push(value);
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.some(Boolean)) element.setAttribute("class", classes.filter(Boolean).join(" "));
  element.append(...children.flat(Infinity).filter(isPresent));
  return element;
}

/** Changes only what differs, so focus, selection and scrolling outlast a live update. */
export function render(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, h("div", null, children));
  if (focused?.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

function patchChildren(parent, model) {
  const keyed = new Map([...parent.childNodes].map((node) => [keyOf(node), node]));
  const wanted = [...model.childNodes];
  wanted.forEach((fresh, index) => {
    const here = parent.childNodes[index] ?? null;
    const old = keyOf(fresh) ? keyed.get(keyOf(fresh)) : here;
    const reusable = old?.nodeName === fresh.nodeName && keyOf(old) === keyOf(fresh);
    const node = reusable ? patch(old, fresh) : fresh;
    if (node !== here) parent.insertBefore(node, here);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !READERS_OWN.has(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !READERS_OWN.has(name)) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  if (old.type === "checkbox") old.checked = fresh.checked;
  patchChildren(old, fresh);
  return old;
}

const keyOf = (node) => node.dataset?.key;
const isPresent = (value) => value != null && value !== false;
