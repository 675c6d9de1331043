// Draws an explanation: how the user's events fade, and what each does for the best item.
import { decayChart } from "./decay.js";
import { element, heading, paragraph, table } from "./dom.js";
import { DAY_S, duration, score } from "./format.js";

export function why(answer, model, labels) {
  const missing = nothingToExplain(answer);
  if (missing) return [heading("Why"), paragraph("soft", missing)];
  // Older events have no time weight.
  const explanation = { ...answer.explanation, events: answer.explanation.events.slice(0, model.model_events) };
  const isCut = answer.history_length > explanation.events.length;
  return [
    heading("Why ", labels.name(explanation.top_candidates[0]), " is first"),
    explanation.lambda ? decayChart(explanation) : paragraph("soft", "This route's model has no decay curves."),
    element("div", { className: "scroll" }, eventsTable(explanation, labels)),
    isCut &&
      element("small", {}, `These are the newest ${explanation.events.length} of ${answer.history_length} events.`),
    element("small", {}, "The effect is how much that item's score would fall without the event."),
  ];
}

function nothingToExplain({ explanation, degraded, ranked }) {
  if (!ranked.length) return "The list is empty.";
  if (!explanation) {
    return "“Why” needs the full key, since it lists the user's events. So do titles, reasons and the slider.";
  }
  if (!explanation.model) return "This is a plain list, which no model has scored.";
  if (degraded) return "The user's events cannot be read while the store does not answer.";
  return explanation.events.length ? null : "The user has no events, so this is the list for any new user.";
}

function eventsTable({ events, lambda }, labels) {
  const hasAttention = events.some((event) => event.attention[0] !== events[0].attention[0]);
  const share = (title, of) => ({ title, cell: (event) => of(event).toFixed(2), share: of });
  const detail = (event) => [event.action, `${duration(event.age_days * DAY_S)} ago`];
  return table(
    [
      { title: "past event", wraps: true, cell: (event) => labels.label(event.item_id, detail(event)) },
      lambda && share("time weight", (event) => event.time_weight),
      hasAttention && share("attention", (event) => event.attention[0]),
      { title: "effect", cell: (event) => (event.effect ? signed(event.effect[0]) : "–") },
    ],
    events,
  );
}

function signed(value) {
  const className = value > 0 ? "good" : value < 0 ? "bad" : "";
  return element("span", { className }, `${value > 0 ? "+" : ""}${score(value)}`);
}
