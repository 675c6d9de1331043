// Draws a ranked list: a user's recommendations, their ranked candidates, or similar items.
import { element, heading, paragraph, table } from "./dom.js";
import { count, score, sentence } from "./format.js";

const UNKNOWN_NAMED = 5;

/** `today` is the same request's answer for this moment, if `answer` is for `days` from now. */
export function userList({ request, answer, today, days, model }, labels) {
  const who = request.history ? "the composed history" : element("bdi", {}, request.user_id);
  const compared = days > 0 && isComparable(answer, today);
  return [
    heading(request.items ? "Ranking for " : "Recommendations for ", who, days > 0 && ` in ${count(days, "day")}`),
    paragraph("soft source", source(answer, model)),
    answer.degraded && paragraph("warning", "The store cannot be reached, so this is the list for a new user."),
    unknownNote(answer.unknown_items),
    rankedTable(answer, labels, compared && today, request.filter),
    request.items?.length > request.top_k &&
      answer.ranked.length === request.top_k &&
      paragraph("soft", `These are the best ${request.top_k} of ${count(request.items.length, "candidate")}.`),
    answer.ranked.length > 0 && paragraph("soft", "Click an item to see similar ones."),
    answer.model_version === model.model_version && element("small", {}, model.score_meaning),
  ];
}

export function similarList(id, answer, labels, filter) {
  return [
    element("button", { className: "link close" }, "Close"),
    heading("Similar to ", labels.name(id)),
    paragraph("soft", `Answered by ${answer.model_version}, for no user in particular.`),
    rankedTable(answer, labels, null, filter),
  ];
}

// If anything but the clock changed between the two answers, arrows would blame the clock for it.
function isComparable(answer, today) {
  return ["model_version", "degraded", "history_length"].every((field) => answer[field] === today[field]);
}

function source({ model_version: version, route, history_length: events, explanation, degraded }, model) {
  const scoredBy = `Scored by ${version}${version === model.canary ? ", the canary," : ""} on the ${route} route`;
  if (degraded) return `${scoredBy}.`;
  if (!explanation) return `${scoredBy}. The user has ${count(events, "event")}.`;
  return `${scoredBy} (${explanation.model}). ${sentence(explanation.reason)}`;
}

function unknownNote(ids) {
  if (!ids.length) return null;
  const named = ids
    .slice(0, UNKNOWN_NAMED)
    .map((id) => `“${id}”`)
    .join(", ");
  const more = ids.length > UNKNOWN_NAMED ? ` and ${ids.length - UNKNOWN_NAMED} more` : "";
  return paragraph("warning", `Training never saw ${named}${more}. Such an item is new, or its id is mistyped.`);
}

function rankedTable({ ranked }, labels, today, filter) {
  if (!ranked.length) return paragraph("warning", filter ? "No item passes the filter." : "There is no item to list.");
  const before = today && today.ranked.map((row) => row.item_id);
  return table(
    [
      { title: "#", cell: (_, place) => String(place + 1) },
      { title: "item", wraps: true, cell: (row) => labels.label(row.item_id) },
      { title: "score", cell: (row) => score(row.score), share: (row) => row.score / ranked[0].score },
      before && { title: "against today", cell: (row, place) => move(before.indexOf(row.item_id), place) },
    ],
    ranked,
  );
}

function move(from, to) {
  if (from === to) return "";
  if (from < 0) return element("span", { className: "good" }, "▲ new");
  const [className, arrow] = from > to ? ["good", "▲"] : ["bad", "▼"];
  return element("span", { className }, `${arrow} ${Math.abs(from - to)}`);
}
