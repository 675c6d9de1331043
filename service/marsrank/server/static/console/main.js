// The console: asks the service again whenever the form or the service's state changes.
import { ask, get } from "./api.js";
import { byId, heading, paragraph, redrawChanges } from "./dom.js";
import { composesHistory, daysAhead, offerShelves, readFilter, readRequest, readShelf, readWho } from "./form.js";
import { DAY_S } from "./format.js";
import { ItemLabels } from "./items.js";
import { askForKey, needsKey, whenKeyWorks } from "./key.js";
import { MOST_SHOWN, similarList, userList } from "./lists.js";
import { Loader } from "./loader.js";
import { drift, readDrift, trouble, versionsLine } from "./status.js";
import { why } from "./why.js";

const SIMILAR = 5;
const POLL_MS = 3000;
const TYPING_PAUSE_MS = 300;
const SLIDING_PAUSE_MS = 50;
// The fields of /v1/model that make the lists on show out of date when they change.
const SERVING = ["model_version", "model_digest", "canary", "canary_share", "store_reachable", "read_only", "shelves"];

const listLoader = new Loader([
  { node: byId("list"), title: "Recommendations" },
  { node: byId("why"), title: "Why" },
]);
const similarLoader = new Loader([{ node: byId("similar"), title: "Similar items" }]);
let similarTo = null;
let inputTimer;
let serving = null;
// The request whose answer is on show, and the gist of that answer. Each poll checks that it still holds.
let shown = null;

async function loadList(signal) {
  shown = null;
  const fields = readRequest();
  const model = await get("model", { signal });
  // The read-only key may not explain a stored history, nor move its clock.
  const explain = !model.read_only || Boolean(fields.history);
  byId("days").disabled = !explain;
  if (!explain) byId("days").value = byId("days-shown").value = 0;

  const days = daysAhead();
  const endpoint = fields.items ? "rank" : "recommend";
  // A `top_k` would replace the shelf's own.
  const request = { ...fields, ...(fields.items && !fields.shelf && { top_k: MOST_SHOWN }) };
  const checked = (shown = { check: () => gistOf(endpoint, request), gist: null });
  const reasons = { ...request, ...(!model.read_only && { because: true }) };
  const today = await ask(endpoint, { ...reasons, explain: explain && !days }, signal);
  const answer = days ? await ask(endpoint, { ...reasons, explain, at: today.t_now + days * DAY_S }, signal) : today;
  // An explored list differs from the one that a poll asks for.
  checked.gist = today.ranked.some((row) => row.explored) ? await checked.check() : gist(today);
  const labels = new ItemLabels(answer, !model.read_only, signal);
  return [userList({ request, answer, today, days, model }, labels), why(answer, model, labels)];
}

/** What an answer shows, without what changes with the clock alone. */
function gist({ ranked, history_length: events, degraded, arm, warnings }) {
  return JSON.stringify([ranked.map((row) => row.item_id), events, degraded, arm, warnings]);
}

const gistOf = async (endpoint, request) => gist(await ask(endpoint, { ...request, explore: 0 }));

async function isStale() {
  const checked = shown;
  if (!checked || listLoader.isBusy) return false;
  const now = await checked.check().catch((error) => error.message);
  return checked === shown && !listLoader.isBusy && now !== checked.gist;
}

async function loadSimilar(signal) {
  const [id, shelf] = [similarTo, readShelf()];
  // The user decides the arm.
  const request = { items: [id], ...readFilter(), ...(shelf.shelf ? { ...shelf, ...readWho() } : { top_k: SIMILAR }) };
  const [model, answer] = await Promise.all([get("model", { signal }), ask("similar", request, signal)]);
  return [similarList({ request, answer, model }, new ItemLabels(answer, !model.read_only, signal))];
}

async function showLists() {
  clearTimeout(inputTimer);
  for (const input of byId("request").elements) input.ariaInvalid = "false";
  if (similarTo !== null) similarLoader.load(loadSimilar);
  const error = await listLoader.load(loadList);
  if (error && shown) shown.gist = error.message;
  if (error?.input) byId(error.input).ariaInvalid = "true";
}

async function showSimilar(id) {
  similarTo = id;
  byId("similar").hidden = id === null;
  if (id === null) return;
  await similarLoader.load(loadSimilar);
  byId("similar").scrollIntoView({ block: "nearest" });
}

async function showStatus() {
  try {
    const [model, reports] = await Promise.all([get("model"), readDrift()]);
    const opened = [...byId("drift").querySelectorAll("details[open]")].map((details) => details.dataset.version);
    byId("versions").textContent = versionsLine(model);
    offerShelves(Object.keys(model.shelves));
    byId("health").textContent = trouble(reports[0]);
    redrawChanges(byId("drift"), drift(reports, opened));
    const before = serving;
    serving = JSON.stringify(SERVING.map((field) => model[field]));
    if (serving !== before || (await isStale())) showLists();
  } catch (error) {
    showOutage(error);
  }
}

// Nothing that the service said earlier stays on show, and the lists come back when it does.
function showOutage(error) {
  if (error.status === 401) askForKey();
  byId("versions").textContent = byId("health").textContent = "";
  byId("drift").replaceChildren(heading("Drift"), paragraph("error", error.message));
  for (const loader of [listLoader, similarLoader]) loader.load(() => Promise.reject(error));
  serving = null;
}

async function keepPolling() {
  // Polling without a key would only fill the service's metrics with refusals.
  if (!needsKey()) await showStatus();
  setTimeout(keepPolling, POLL_MS);
}

byId("request").addEventListener("submit", (event) => {
  event.preventDefault();
  showLists();
});
byId("request").addEventListener("input", ({ target }) => {
  byId("days-shown").value = daysAhead();
  byId("user").disabled = composesHistory();
  listLoader.expire();
  clearTimeout(inputTimer);
  inputTimer = setTimeout(showLists, target.id === "days" ? SLIDING_PAUSE_MS : TYPING_PAUSE_MS);
});
document.addEventListener("click", ({ target }) => {
  if (target.matches(".item")) showSimilar(target.value);
  if (target.matches(".close")) showSimilar(null);
});
whenKeyWorks(showStatus);
listLoader.expire();
keepPolling();
