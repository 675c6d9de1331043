// Shared by the console and the API page. Text only ever enters the page as text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function fillTable(table, header, rows) {
  const cell = (tag) => (value) => (value instanceof Node ? value : element(tag, {}, String(value)));
  const lines = rows.map((row) => element("tr", {}, ...row.map(cell("td"))));
  table.replaceChildren(...(rows.length ? [element("tr", {}, ...header.map(cell("th")))] : []), ...lines);
  return table;
}

// The key lives in the page's memory only.
let key = "";

export async function call(method, path, body) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { method, headers, body });
  if (response.status === 401 || (key && response.status === 403)) byId("key-form").hidden = false;
  return response;
}

export function onKey(then) {
  byId("key-form").addEventListener("submit", (event) => {
    event.preventDefault();
    key = byId("key").value.trim();
    byId("key-form").hidden = true;
    then();
  });
}
