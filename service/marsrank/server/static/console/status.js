// Reads and draws the state of the service: the versions that serve, the feed, and each version's drift.
import { get } from "./api.js";
import { element, heading, paragraph, table } from "./dom.js";
import { count, duration, eventRate, percent } from "./format.js";

const STATUS_COLOURS = { ok: "good", drifted: "bad", too_few_samples: "soft" };
const SIGNAL_NAMES = {
  lambda: "decay rate λ",
  alpha: "weight α",
  idle_days: "days since the last event",
  route: "mix of routes",
  unknown_items: "unknown candidates",
  score: "score",
};

/** A whole report for each version that serves, with its role. The active one comes first. */
export async function readDrift() {
  const first = await get("drift");
  const others = await Promise.all(first.versions.slice(1).map(reportOf));
  return [{ ...first, role: "active" }, ...others.filter(Boolean)];
}

async function reportOf({ model_version: name, role }) {
  try {
    return { ...(await get(`drift?version=${encodeURIComponent(name)}`)), role };
  } catch (error) {
    if (error.status === 422) return null; // it has just stopped serving
    throw error;
  }
}

export function versionsLine(model) {
  return [
    `${model.model_version} is active`,
    model.canary && `canary ${model.canary} serves ${percent(model.canary_share)} of users`,
    model.shadow && `${model.shadow} is the shadow`,
    model.refused && `a change was refused: ${model.refused}`,
    model.shelves_refused && `the shelves were refused: ${model.shelves_refused}`,
    model.read_only && "read-only key",
  ]
    .filter(Boolean)
    .join(" · ");
}

/** What is wrong with the store or its feed, in a few words. Drift means nothing until that is mended. */
export function trouble({ feed, store_reachable: reachable }) {
  if (!reachable) return "the store cannot be reached";
  if (feed.newest_event_age_s === null) return "the store has no events";
  return feed.status === "drifted" ? "the feed has stalled" : "";
}

/** `opened` has the versions whose quiet signals the reader has unfolded. */
export function drift(reports, opened) {
  const statuses = reports.map((report) => report.status);
  const worst = ["drifted", "ok", "too_few_samples"].find((status) => statuses.includes(status));
  const fault = trouble(reports[0]);
  return [
    heading("Drift: ", fault ? element("span", { className: "bad" }, fault) : statusWord(worst)),
    feedLine(reports[0]),
    ...reports.map((report) => versionDrift(report, opened.includes(report.model_version))),
  ];
}

function statusWord(status) {
  return element("span", { className: STATUS_COLOURS[status] }, status.replaceAll("_", " "));
}

function feedLine({ feed, store_reachable: reachable }) {
  if (!reachable) return paragraph("feed bad", "The store cannot be reached. Every user gets the list for a new user.");
  if (feed.newest_event_age_s === null) {
    return paragraph("feed bad", "The store has no events. Fill it with “marsrank import”.");
  }
  const [age, limit] = [feed.newest_event_age_s, feed.age_limit_s].map(duration);
  if (feed.status === "drifted") {
    return paragraph("feed bad", `The feed has stalled: the newest event is ${age} old, and the limit is ${limit}.`);
  }
  const rate = eventRate(feed.events_per_second);
  return paragraph("feed", `The newest event is ${age} old, and the limit is ${limit}. The feed brings ${rate}.`);
}

function versionDrift(report, open) {
  const { model_version: name, signals, moved } = report;
  const alarms = (signal) => signal.status === "drifted" && moved.includes(signal.signal);
  const judged = signals.filter((signal) => signal.psi !== null).sort((one, other) => other.psi - one.psi);
  const [alarming, quiet] = [judged.filter(alarms), judged.filter((signal) => !alarms(signal))];
  const needs = `A signal needs ${count(report.min_samples, "live request")} in ${duration(report.window_s)}.`;
  const folded = element("details", { open }, element("summary", {}, `${count(quiet.length, "signal")} with no alarm`));
  folded.append(signalsTable(quiet, report));
  folded.dataset.version = name;
  return element(
    "div",
    { className: "version" },
    element("h3", {}, `${name} (${report.role}): `, statusWord(report.status)),
    ...report.advice.map((text) => paragraph("warning", text)),
    alarming.length > 0 && signalsTable(alarming, report),
    quiet.length > 0 && folded,
    judged.length < signals.length &&
      paragraph("soft", `${judged.length} of ${signals.length} signals have a verdict. ${needs}`),
  );
}

function signalsTable(signals, { threshold }) {
  return table(
    [
      { title: "signal, worst first", wraps: true, cell: signalName },
      { title: "requests", cell: (signal) => signal.samples.toLocaleString("en") },
      { title: `PSI (limit\u00a0${threshold})`, cell: (signal) => signal.psi.toFixed(3) },
      { title: "status", cell: (signal) => statusWord(signal.status) },
    ],
    signals,
  );
}

function signalName({ signal, k, route, tier }) {
  const scope = [route && `${route} route`, tier && `${tier} events`].filter(Boolean).join(", ");
  return element("span", {}, `${SIGNAL_NAMES[signal] ?? signal}${k} `, element("small", { className: "part" }, scope));
}
