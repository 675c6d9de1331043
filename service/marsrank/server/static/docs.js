// Draws the OpenAPI document, with an example to send for each operation.
import { byId, call, element, fillTable, onKey } from "./page.js";

const spec = await (await fetch("openapi.json")).json();
const nameOf = (reference) => reference.split("/").pop();

function typeText(schema, mentioned) {
  if (schema.$ref) return mentioned.add(nameOf(schema.$ref)) && nameOf(schema.$ref);
  if (schema.anyOf) return schema.anyOf.map((one) => typeText(one, mentioned)).join(" | ");
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  return schema.items ? `[${typeText(schema.items, mentioned)}]` : (schema.type ?? "any");
}

function describe(title, content) {
  const root = content?.["application/json"]?.schema.$ref;
  const mentioned = new Set(root ? [nameOf(root)] : []);
  const parts = [];
  // A set's loop also visits what is added on the way.
  for (const name of mentioned) {
    const { properties = {}, required = [] } = spec.components.schemas[name];
    const rows = Object.entries(properties).map(([field, schema]) => [
      field, typeText(schema, mentioned), required.includes(field) ? "required" : "", schema.description ?? "",
    ]);
    parts.push(fillTable(element("table"), [name, "type", "", ""], rows));
  }
  return parts.length ? [element("details", {}, element("summary", {}, title), ...parts)] : [];
}

function operationSection(path, method, operation) {
  const example = operation.requestBody?.content["application/json"].example;
  const address = element("input", { className: "code", value: path.replace("{user_id}", "u1"), ariaLabel: "Path" });
  const body = example && element("textarea", { className: "code", rows: 2, value: JSON.stringify(example), ariaLabel: "Body" });
  const answer = element("pre");
  async function onclick() {
    const response = await call(method, `.${address.value}`, body?.value);
    answer.textContent = `${response.status} ${await response.text()}`;
  }
  return element(
    "section",
    { id: operation.operationId },
    element("h2", {}, `${method} ${path}`),
    element("p", { className: "soft" }, operation.description ?? ""),
    ...describe("Request", operation.requestBody?.content),
    ...describe("Answer", operation.responses["200"].content),
    body ?? address,
    element("button", { onclick }, "Send"),
    answer,
  );
}

for (const [path, operations] of Object.entries(spec.paths)) {
  for (const [method, operation] of Object.entries(operations)) {
    byId("operations").append(operationSection(path, method.toUpperCase(), operation));
  }
}
onKey(() => {});
