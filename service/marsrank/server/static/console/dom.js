// Builds the page's elements. Text only ever enters the page as text nodes.

export const byId = (id) => document.getElementById(id);

/** Children that are false, null or empty are left out, so that `condition && child` can stand among them. */
export const present = (children) => children.filter(Boolean);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...present(children));
  return node;
}

export const heading = (...children) => element("h2", {}, ...children);
export const paragraph = (className, ...children) => element("p", { className }, ...children);

const FOCUSABLE = "button, summary";
const nameOf = (node) => [node.className, node.value, node.parentElement.dataset.version].join();

/** The keyboard's focus goes on to the control that takes the place of the one that had it. */
export function redraw(parent, children) {
  const focused = document.activeElement;
  const name = parent.contains(focused) && focused.matches(FOCUSABLE) && nameOf(focused);
  parent.replaceChildren(...present(children));
  if (name) [...parent.querySelectorAll(FOCUSABLE)].find((node) => nameOf(node) === name)?.focus({ preventScroll: true });
}

/** Replaces only the children whose text has changed, which leaves the reader's selection in the others. */
export function redrawChanges(parent, children) {
  const old = [...parent.children];
  if (old.length !== children.length) return redraw(parent, children);
  children.forEach((child, place) => {
    if (child.textContent === old[place].textContent) return;
    if (old[place].contains(document.activeElement)) redraw(old[place], [...child.childNodes]);
    else old[place].replaceWith(child);
  });
}

/**
 * A column has a `title` and a `cell(row, place)` that gives a text or a node. The one that `wraps` takes the room
 * that the others leave. A column with a `share(row)` from 0 to 1 draws it as a bar.
 */
export function table(columns, rows) {
  const shown = present(columns);
  const header = shown.map(({ title, wraps }) => element("th", { className: wraps ? "wraps" : "" }, title));
  const lines = rows.map((row, place) => element("tr", {}, ...shown.map((column) => cell(column, row, place))));
  return element("table", {}, element("thead", {}, element("tr", {}, ...header)), element("tbody", {}, ...lines));
}

function cell(column, row, place) {
  const className = column.wraps ? "wraps" : column.share ? "bar" : "";
  const node = element("td", { className }, column.cell(row, place));
  if (column.share) node.style.setProperty("--share", `${100 * column.share(row) || 0}%`);
  return node;
}
