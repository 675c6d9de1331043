// Reads the request that the form describes.
import { Problem } from "./api.js";
import { byId, element } from "./dom.js";
import { DAY_S } from "./format.js";

const MAX_ID_LENGTH = 256;
const MAX_DAYS_AGO = 10_000;
const COMPARISONS = { "<": "lt", "<=": "lte", ">": "gt", ">=": "gte" };
const DECIMAL = /^-?(\d+\.?\d*|\.\d+)$/;

const badInput = (input, message) => new Problem(message, { input });
const linesOf = (input) =>
  byId(input)
    .value.split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

// The slider is quadratic, since most happens in the first days. It ends at a year.
export const daysAhead = () => Number((365 * (byId("days").value / 100) ** 2).toPrecision(3));

export const composesHistory = () => linesOf("history").length > 0;

/** The fields of a request to `recommend`, or to `rank` if it has `items`. */
export function readRequest() {
  const items = linesOf("candidates").map((line) => checkedId(line, "candidates"));
  return { ...readWho(), ...readShelf(), ...readFilter(), ...(items.length && { items }) };
}

export const readWho = () => (composesHistory() ? readHistory() : readUser());
export const readShelf = () => (byId("shelf").value ? { shelf: byId("shelf").value } : {});

/** Keeps the choice, unless that shelf is gone. */
export function offerShelves(names) {
  const [select, values] = [byId("shelf"), ["", ...names]];
  if (JSON.stringify([...select.options].map((option) => option.value)) === JSON.stringify(values)) return;
  const chosen = select.value;
  select.replaceChildren(...values.map((value) => element("option", { value }, value || "(none)")));
  select.value = names.includes(chosen) ? chosen : "";
  byId("shelf-field").hidden = names.length === 0;
}

function readUser() {
  const id = byId("user").value.trim();
  if (!id) throw badInput("user", "Enter a user id, or compose a history.");
  return { user_id: checkedId(id, "user") };
}

function readHistory() {
  // With `at`, the ages are right even if this machine's clock and the service's differ.
  const at = Math.floor(Date.now() / 1000);
  const history = linesOf("history").map((line) => {
    const comma = line.lastIndexOf(",");
    const [item, days] = [line.slice(0, comma).trim(), line.slice(comma + 1).trim()];
    if (comma < 0 || !item || !DECIMAL.test(days)) {
      throw badInput("history", `Write each past event as “item, days ago”, not as “${line}”.`);
    }
    if (days < 0 || days > MAX_DAYS_AGO) {
      throw badInput(
        "history",
        `An event can be from 0 to ${MAX_DAYS_AGO.toLocaleString("en")} days ago, not ${days}.`,
      );
    }
    // Only events strictly before `at` count.
    return { item_id: checkedId(item, "history"), timestamp: at - Math.max(days * DAY_S, 1) };
  });
  return { history, at };
}

function checkedId(id, input) {
  if ([...id].length > MAX_ID_LENGTH) throw badInput(input, `An id has at most ${MAX_ID_LENGTH} characters.`);
  return id;
}

/** Lines such as `price <= 20` and `category = books | games`, as the request's `filter`. */
export function readFilter() {
  const wanted = new Map();
  for (const line of linesOf("filter")) {
    const [name, condition] = readCondition(line);
    const before = wanted.get(name);
    if (before && !canJoin(before, condition)) {
      throw badInput("filter", `The filter says two things about “${name}”. Put its choices on one line, as “a | b”.`);
    }
    wanted.set(name, before ? { ...before, ...condition } : condition);
  }
  return wanted.size ? { filter: Object.fromEntries(wanted) } : {};
}

function readCondition(line) {
  const [, name, sign, value] = line.match(/^([^<>=]+?)\s*(<=|>=|!=|==|[<>=])\s*(.*)$/) ?? [];
  if (!value) {
    const advice = "Write each condition as a name, a sign (=, !=, <, <=, > or >=) and a value";
    throw badInput("filter", `${advice}, such as “price <= 20”, not as “${line}”.`);
  }
  if (sign in COMPARISONS) {
    if (!DECIMAL.test(value)) throw badInput("filter", `“${name} ${sign}” needs a number, not “${value}”.`);
    return [name, { [COMPARISONS[sign]]: Number(value) }];
  }
  const choices = value.split("|").map((text) => typed(text.trim()));
  return [name, sign === "!=" ? { not: choices } : choices];
}

// 12.5 goes as a number, which also finds 12.50. 007 stays a text.
const typed = (text) => (DECIMAL.test(text) && String(Number(text)) === text ? Number(text) : text);

function canJoin(one, other) {
  return ![one, other].some(Array.isArray) && !Object.keys(other).some((operator) => operator in one);
}
