// Building and updating elements. Strings only ever become text nodes, never markup.

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown"];

/** An element from "tag.class.class", optional attributes, and children. */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name === "style") Object.assign(element.style, value);
    else if (HANDLERS.includes(name)) element[name] = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

/** Make an element's children look like these, in place, so that focus and selection survive. */
export function fill(parent, ...children) {
  const wanted = nodes(children);
  wanted.forEach((node, place) => {
    const present = node.dataset?.key ? keyed(parent, place, node) : parent.childNodes[place];
    if (present === node) return;
    if (!present) parent.append(node);
    else if (present.nodeName !== node.nodeName) present.replaceWith(node);
    else if (node.nodeType !== Node.TEXT_NODE) update(present, node);
    else if (present.data !== node.data) present.data = node.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

/** A child with a `data-key` keeps its element when others arrive before it. */
function keyed(parent, place, node) {
  const rest = [...parent.childNodes].slice(place);
  const same = rest.find((child) => child.dataset?.key === node.dataset.key) ?? node;
  return same === rest[0] ? same : parent.insertBefore(same, rest[0] ?? null);
}

function update(present, wanted) {
  for (const name of present.getAttributeNames()) {
    // Whether a disclosure is open is the reader's choice.
    if (!wanted.hasAttribute(name) && name !== "open") present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (present.getAttribute(name) === value) continue;
    // The content security policy forbids a style attribute, but not this.
    if (name === "style") present.style.cssText = value;
    else present.setAttribute(name, value);
  }
  for (const name of HANDLERS) present[name] = wanted[name];
  fill(present, [...wanted.childNodes]);
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}
