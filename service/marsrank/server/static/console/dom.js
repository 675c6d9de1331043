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

/** Replacing what has not changed would take away the reader's selection and focus. */
export function replaceIfChanged(parent, children) {
  if (children.map((child) => child.textContent).join("") !== parent.textContent) parent.replaceChildren(...children);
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
