// Reads the request that the form describes.
import { Problem } from "./api.js";
import { byId, element } from "./dom.js";
import { filterOf } from "./filter.js";
import { DAY_S, DECIMAL } from "./format.js";

const MAX_ID_LENGTH = 256;
const MAX_DAYS_AGO = 10_000;
// The slider's stops. Most happens in the first days.
const DAYS_AHEAD = [0, 0.25, 0.5, 1, 2, 3, 5, 7, 10, 14, 21, 30, 45, 60, 90, 120, 180, 270, 365];

const badInput = (input, message) => new Problem(message, { input });
const linesOf = (input) =>
  byId(input)
    .value.split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

byId("days").max = DAYS_AHEAD.length - 1;
export const daysAhead = () => DAYS_AHEAD[byId("days").value];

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

export function readFilter() {
  const lines = linesOf("filter");
  return lines.length ? { filter: filterOf(lines) } : {};
}
