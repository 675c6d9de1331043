// Reads lines such as `price <= 20` and `category = books | games` as a request's `filter`.
import { Problem } from "./api.js";
import { DECIMAL } from "./format.js";

const COMPARISONS = { "<": "lt", "<=": "lte", ">": "gt", ">=": "gte" };
const CONDITION = /^([^<>=]+?)\s*(<=|>=|!=|==|[<>=])\s*(.*)$/;
const CHOICE = /\s*(?:(?<quoted>"[^"]*"|'[^']*'|“[^”]*”|‘[^’]*’)|(?<bare>[^|]*?))\s*(?:\||$)/gy;
const EXACT_DIGITS = 15;
// What a value without quotes must not look like, since the reader may have meant something else.
const DOUBTS = [
  [/^[<>=!]/, "The signs are =, !=, <, <=, > and >=."],
  [/[<>=]|&&/, "Write one condition a line."],
  [/[,;]|\s(and|or)\s/i, "Separate choices with “|”, as in “a | b”."],
  [/^["'“”‘’[(]|["“”]$/, "Put each choice in quotes of its own, or in none, with no brackets."],
];

export function filterOf(lines) {
  const byName = Map.groupBy(lines.map(readCondition), ([name]) => name);
  const joined = (conditions) => (conditions.length > 1 ? { all: conditions } : conditions[0]);
  return Object.fromEntries([...byName].map(([name, own]) => [name, joined(own.map(([, condition]) => condition))]));
}

function readCondition(line) {
  const [, name, sign, value] = line.match(CONDITION) ?? [];
  if (!value) {
    const advice = "Write each condition as a name, a sign (=, !=, <, <=, > or >=) and a value";
    throw badFilter(`${advice}, such as “price <= 20”, not as “${line}”.`);
  }
  const matches = [...value.matchAll(CHOICE)].filter(({ index }) => index < value.length);
  const choices = matches.map(({ groups }) => groups.quoted?.slice(1, -1) ?? readBare(groups.bare, line));
  if (!Object.hasOwn(COMPARISONS, sign)) return [name, sign === "!=" ? { not: choices } : choices];
  const [bound] = choices;
  if (choices.length > 1 || !/\d|^now$/i.test(bound)) {
    throw badFilter(`“${name} ${sign}” needs a number, a date or “now”, not “${value}”.`);
  }
  return [name, { [COMPARISONS[sign]]: DECIMAL.test(bound) ? Number(bound) : bound }];
}

function readBare(text, line) {
  if (!text) throw badFilter(`“${line}” has an empty choice.`);
  const [, advice] = DOUBTS.find(([pattern]) => pattern.test(text)) ?? [];
  if (advice) throw badFilter(`“${line}” is unclear. ${advice} If this is one value, put it in quotes.`);
  // 12.50 goes as a number, which finds both 12.5 and 12.50. 007 and a long code stay texts.
  const isNumber = DECIMAL.test(text) && !/^-?0\d/.test(text) && text.length <= EXACT_DIGITS;
  return isNumber ? Number(text) : text;
}

const badFilter = (message) => new Problem(message, { input: "filter" });
