// Elements as plain descriptions, and a patcher that keeps focus, selection and scroll position.
// A string only ever becomes a text node, so nothing from the repository can become markup.

const drawn = new WeakMap();

/** Describe an element, such as h("span.pill", { title }, "text"). The properties are optional.
 *  `text` sets what a field holds, and `focus` focuses the element when it first appears. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const first = rest[0];
  const props = first?.constructor === Object && !first.isElement ? { ...rest.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || undefined;
  return { isElement: true, tag, props, children: rest.flat(Infinity) };
}

/** Make the children of `parent` match. An absent child keeps its place, so siblings stay put. */
export function patch(parent, children) {
  const keyed = new Map();
  for (const node of parent.childNodes) {
    const key = drawn.get(node)?.props.key;
    if (key !== undefined) keyed.set(key, node);
  }
  const wanted = new Set(children.map((child) => child?.props?.key));
  for (const [key, node] of keyed) if (!wanted.has(key)) node.remove();

  let next = parent.firstChild;
  for (const child of children) {
    const key = child?.props?.key;
    const reusable = key === undefined ? next : keyed.get(key);
    const node = child?.isElement ? element(reusable, child) : text(reusable, child);
    // A node that is moved loses its focus and scroll position, so what is in its way goes.
    while (node.parentNode === parent && node !== next && isUnkeyed(next)) next = drop(next);
    if (node === next) {
      next = next.nextSibling;
    } else if (key === undefined && isUnkeyed(next)) {
      next.replaceWith(node);
      next = node.nextSibling;
    } else {
      parent.insertBefore(node, next);
    }
  }
  while (next) next = drop(next);
}

const isUnkeyed = (node) => Boolean(node) && drawn.get(node)?.props.key === undefined;

/** Remove a node, and return the one after it. */
function drop(node) {
  const after = node.nextSibling;
  node.remove();
  return after;
}

function text(node, value) {
  const data = value === false ? "" : String(value ?? "");
  if (node?.nodeType !== Node.TEXT_NODE) return document.createTextNode(data);
  if (node.data === data) return node;
  if (data.startsWith(node.data)) node.appendData(data.slice(node.length));
  else node.data = data;
  return node;
}

function element(candidate, description) {
  const earlier = candidate && drawn.get(candidate);
  if (earlier === description) return candidate;
  const fits = earlier?.tag === description.tag && earlier.props.key === description.props.key;
  const node = fits ? candidate : create(description.tag);
  const before = fits ? earlier.props : {};
  patch(node, description.children);
  for (const name of Object.keys({ ...before, ...description.props })) {
    if (before[name] !== description.props[name]) assign(node, name, description.props[name]);
  }
  drawn.set(node, description);
  if (!fits && description.props.focus) queueMicrotask(() => node.focus());
  return node;
}

function create(tag) {
  return tag === "svg" || tag === "path"
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
}

function assign(node, name, value) {
  if (name === "key" || name === "focus") return;
  // A handler that happened to return false would cancel its event.
  if (name.startsWith("on")) node[name] = value ? (event) => void value(event) : null;
  else if (name === "selected") node.selected = Boolean(value);
  else if (name === "text") node.value === value || (node.value = value ?? "");
  else if (name === "style") node.style.cssText = value ?? "";
  else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}
