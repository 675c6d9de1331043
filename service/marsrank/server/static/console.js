import { byId, call, element, fillTable, onKey } from "./page.js";

const DAY_S = 86400;
const SIGNALS_SHOWN = 6;
let latest = 0;
let today = null; // the ranking at 0 days, which moves are counted from

const short = (value) => Number(value.toPrecision(3)).toLocaleString("en", { maximumSignificantDigits: 3 });
const lines = (id) => byId(id).value.split("\n").filter((line) => line.trim());
// The slider is quadratic, since most happens in the first days.
const daysAhead = () => Math.round(byId("days").value ** 2 / 2.74) / 10;

async function json(method, path, body) {
  const response = await call(method, path, body && JSON.stringify(body));
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

function bar(value, highest = 1) {
  const cell = element("td", { className: "bar" }, value === null ? "–" : value.toFixed(3));
  cell.style.setProperty("--share", `${(100 * value) / highest}%`);
  return cell;
}

function composedHistory(now) {
  return lines("history").map((line) => {
    const [, item, days] = line.match(/^(.+),\s*(\d*\.?\d+)\s*$/) ?? [];
    if (!item) throw new Error(`Write each past event as "item, days ago", not "${line}"`);
    return { item_id: item, timestamp: now - days * DAY_S - 1 };
  });
}

function rankAt(now, days) {
  const history = composedHistory(now);
  const who = history.length ? { history } : { user_id: byId("user").value };
  const at = days ? { at: now + days * DAY_S } : {};
  return json("POST", "v1/rank", { ...who, ...at, items: lines("candidates"), explain: true, probe: true });
}

async function rank() {
  const mine = ++latest;
  const days = daysAhead();
  byId("days-shown").textContent = days;
  const baseline = today ?? (await rankAt(Date.now() / 1000, 0));
  const answer = days ? await rankAt(baseline.t_now, days) : baseline;
  if (mine !== latest) return;
  today = baseline;
  showRanking(answer);
  showExplanation(answer.explanation);
}

function showRanking({ ranked, route, explanation, unknown_items: unknown }) {
  const before = today.ranked.map((row) => row.item_id);
  byId("reason").textContent = `Route ${route} (${explanation.model}): ${explanation.reason}.`;
  const rows = ranked.map(({ item_id: item, score }, place) => {
    const moved = before.indexOf(item) - place;
    const arrow = moved ? `${moved > 0 ? "▲" : "▼"} ${Math.abs(moved)}` : "";
    const move = element("td", { className: moved > 0 ? "ok" : "drifted" }, arrow);
    return [place + 1, item + (unknown.includes(item) ? " (unknown)" : ""), bar(score, ranked[0].score), move];
  });
  fillTable(byId("ranking"), ["#", "item", "score", "against today"], rows);
}

function showExplanation({ half_lives_days: halfLives, alpha, events, top_candidates: top }) {
  const rates = halfLives?.map((days, k) => `${short(days)} days (α ${alpha[k].toFixed(2)})`);
  byId("half-lives").textContent = rates ? `Half-lives: ${rates.join(", ")}` : "This route has no time decay.";
  const signed = (value) => element("td", { className: value > 0 ? "ok" : "drifted" }, (value > 0 ? "+" : "") + value.toFixed(3));
  const rows = events.map((event) => [
    event.item_id + (event.action ? ` (${event.action})` : ""),
    short(event.age_days),
    bar(event.time_weight),
    bar(event.attention[0]),
    event.effect ? signed(event.effect[0]) : "–",
  ]);
  fillTable(byId("events"), ["past event", "age in days", "time weight", `attention for ${top[0]}`, "effect on its score"], rows);
}

async function showStatus() {
  const [model, drift] = await Promise.all([json("GET", "v1/model"), json("GET", "v1/drift")]);
  byId("version").textContent = [
    `${model.model_version} is active`,
    model.canary && `canary ${model.canary} serves ${short(100 * model.canary_share)}%`,
    model.shadow && `shadow ${model.shadow}`,
    model.refused && `refused: ${model.refused}`,
  ].filter(Boolean).join(" · ");
  Object.assign(byId("drift-status"), { textContent: drift.status.replaceAll("_", " "), className: drift.status });
  const { newest_event_age_s: age, events_per_second: rate } = drift.feed;
  const feed = age === null ? "The store has no events." : `The newest event is ${short(age)} s old; ${short(rate)} events a second.`;
  byId("feed").textContent = `${feed} A signal needs ${drift.min_samples} live requests in ${short(drift.window_s / 60)} minutes.`;
  byId("advice").replaceChildren(...drift.advice.map((text) => element("li", {}, text)));
  const rows = drift.signals.filter((one) => one.psi !== null).slice(0, SIGNALS_SHOWN).map((one) => [
    one.signal, one.route, one.tier, one.k, one.samples, one.psi.toFixed(3), element("td", { className: one.status }, one.status),
  ]);
  fillTable(byId("signals"), ["signal", "route", "history", "k", "requests", `PSI (alarm above ${drift.threshold})`, "status"], rows);
  return model;
}

async function start() {
  const model = await showStatus();
  byId("candidates").value ||= model.trending_items.join("\n");
  await rank();
}

function shown(work) {
  byId("error").textContent = "";
  work().catch((error) => (byId("error").textContent = error.message));
}

byId("request").addEventListener("submit", (event) => {
  event.preventDefault();
  today = null;
  shown(rank);
});
byId("request").addEventListener("input", (event) => (event.target.id === "days" ? shown(rank) : (today = null)));
onKey(() => shown(start));
shown(start);
setInterval(() => byId("key-form").hidden && showStatus().catch(() => (byId("version").textContent = "no answer")), 5000);
