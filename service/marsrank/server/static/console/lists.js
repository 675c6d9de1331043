// Draws a ranked list: a user's recommendations, their ranked candidates, or similar items.
import { element, heading, paragraph, table } from "./dom.js";
import { count, score, sentence } from "./format.js";

export const MOST_SHOWN = 100;
const IDS_NAMED = 5;
const ANYONE = "no user in particular";

/** `today` is the same request's answer for this moment, if `answer` is for `days` from now. */
export function userList({ request, answer, today, days, model }, labels) {
  const compared = days > 0 && isComparable(answer, today);
  const title = request.items ? "Ranking for " : "Recommendations for ";
  const unknown = answer.unknown_items.filter((id) => !answer.unavailable_items?.includes(id));
  const isModels = answer.explanation ? Boolean(answer.explanation.model) : !answer.shelf;
  return [
    heading(title, who(request), days > 0 && ` in ${count(days, "day")}`),
    ...shelfNotes(request, answer, model),
    paragraph("soft source", source(answer, model)),
    answer.degraded && paragraph("warning", `The store ${storeFault(model)}, so this is the list for a new user.`),
    idsNote(answer.unavailable_items, (ids) => `Left out as hidden or deleted: ${ids}.`),
    idsNote(unknown, (ids) => `Training never saw ${ids}. Such an item is new, or its id is mistyped.`),
    rankedTable(answer, labels, compared && today, whyEmpty(answer, request, model)),
    request.items?.length > MOST_SHOWN &&
      answer.ranked.length === MOST_SHOWN &&
      paragraph("soft", `These are the best ${MOST_SHOWN} of ${count(request.items.length, "candidate")}.`),
    answer.ranked.length > MOST_SHOWN &&
      paragraph("soft", `These are the first ${MOST_SHOWN} of ${count(answer.ranked.length, "item")}.`),
    answer.ranked.length > 0 && paragraph("soft", "Click an item to see similar ones."),
    isModels && answer.model_version === model.model_version && element("small", {}, model.score_meaning),
  ];
}

export function similarList({ request, answer, model }, labels) {
  return [
    element("button", { className: "link close" }, "Close"),
    heading("Similar to ", labels.name(request.items[0])),
    ...shelfNotes(request, answer, model),
    paragraph("soft", `Answered by ${answer.model_version}, for `, request.shelf ? who(request) : ANYONE, "."),
    fillerNote(answer.ranked),
    rankedTable(answer, labels, null, whyEmpty(answer, request, model)),
  ];
}

function fillerNote(ranked) {
  if (!ranked.some((row) => row.filler)) return null;
  const found = ranked.every((row) => row.filler) ? "Nothing" : "Little";
  return paragraph("warning", `${found} is known to go with this item. Those marked “filler” are only popular.`);
}

const storeFault = (model) => (model.store_reachable ? "did not answer in time" : "cannot be reached");
const who = (request) => (request.history ? "the composed history" : element("bdi", {}, request.user_id));

function shelfNotes(request, { shelf, arm, warnings = [] }, model) {
  const arms = Object.hasOwn(model.shelves, shelf) ? model.shelves[shelf] : [];
  const role = arm === arms[0] ? `the control of ${arms.length}` : `one of ${arms.length}`;
  const ofTest = arm ? [", arm ", element("b", {}, arm), ` (${role})`] : [];
  const withNoUser = arm && !request.user_id && " A request with no user id always gets the control.";
  return [
    shelf && paragraph("shelf", "Shelf ", element("b", {}, shelf), ...ofTest, ".", withNoUser),
    ...warnings.map((text) => paragraph("warning", text)),
  ];
}

// If anything but the clock changed between the two answers, arrows would blame the clock for it.
function isComparable(answer, today) {
  return ["model_version", "arm", "degraded", "history_length"].every((field) => answer[field] === today[field]);
}

function source({ model_version: version, route, history_length: events, explanation, degraded, shelf }, model) {
  if (explanation && !explanation.model) return sentence(explanation.reason.replace(/`(\w+)`/, "“$1”"));
  // With no explanation, nothing tells a shelf's plain list from a model's.
  if (shelf && !explanation) return `Answered by ${version}. The user has ${count(events, "event")}.`;
  const scoredBy = `Scored by ${version}${version === model.canary ? ", the canary," : ""} on the ${route} route`;
  if (degraded) return `${scoredBy}.`;
  if (!explanation) return `${scoredBy}. The user has ${count(events, "event")}.`;
  return `${scoredBy} (${explanation.model}). ${sentence(explanation.reason)}`;
}

function idsNote(ids, say) {
  if (!ids?.length) return null;
  const named = ids.slice(0, IDS_NAMED).map((id) => `“${id}”`);
  const more = ids.length > IDS_NAMED ? ` and ${ids.length - IDS_NAMED} more` : "";
  return paragraph("warning", say(`${named.join(", ")}${more}`));
}

function whyEmpty({ shelf, explanation, unavailable_items: unavailable = [] }, { filter, items }, model) {
  if (items && unavailable.length === new Set(items).size) return "No candidate is left.";
  if (!model.store_reachable) return "The list is empty. The store cannot be reached, so its items may be out of date.";
  if (!shelf) return filter ? "No item passes the filter." : "There is no item to list.";
  const ofCaller = "your own system shows a list in its place, and reports it under this answer's request id.";
  if (!explanation) return `Either no item passes the shelf's rules, or its ranker is “caller”: then ${ofCaller}`;
  const isCallers = explanation.reason.includes("`caller`");
  return isCallers ? `The list is empty, because ${ofCaller}` : "No item passes the shelf's rules.";
}

function rankedTable(answer, labels, today, ifEmpty) {
  const { ranked } = answer;
  if (!ranked.length) return paragraph("warning", ifEmpty);
  const before = today && today.ranked.map((row) => row.item_id);
  return table(
    [
      { title: "#", cell: (_, place) => String(place + 1) },
      { title: "item", wraps: true, cell: (row) => labels.label(row.item_id, null, row) },
      { title: "score", cell: (row) => score(row.score), share: (row) => row.score / ranked[0].score },
      before && { title: "against today", cell: (row, place) => move(before.indexOf(row.item_id), place) },
    ],
    ranked.slice(0, MOST_SHOWN),
  );
}

function move(from, to) {
  if (from === to) return "";
  if (from < 0) return element("span", { className: "good" }, "▲ new");
  const [className, arrow] = from > to ? ["good", "▲"] : ["bad", "▼"];
  return element("span", { className }, `${arrow} ${Math.abs(from - to)}`);
}
