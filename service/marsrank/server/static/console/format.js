// Numbers, lengths of time and sentences, as people read them.

export const DAY_S = 86400;
export const DECIMAL = /^-?(\d+\.?\d*|\.\d+)$/;
const UNITS = [
  ["year", 365 * DAY_S],
  ["day", DAY_S],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
];

const rounded = (value, digits) => value.toLocaleString("en", { maximumSignificantDigits: digits });

export const count = (amount, noun) => `${amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`;
export const percent = (share) => `${rounded(100 * share, 3)}%`;
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;

/** Three significant digits, since a score in a large catalogue can be a millionth. */
export function score(value) {
  if (value === 0) return "0";
  return Math.abs(value) < 1e-4 || Math.abs(value) >= 999.5 ? value.toExponential(2) : value.toPrecision(3);
}

export function duration(seconds) {
  if (seconds < 60) return count(Math.round(seconds), "second");
  const [unit, length] = UNITS.find(([, length]) => seconds >= length);
  const amount = seconds / length;
  return count(Number(amount.toFixed(amount < 10 ? 1 : 0)), unit);
}

/** In the shortest unit of time that sees an event. */
export function eventRate(perSecond) {
  const [unit, length] = UNITS.slice(1).findLast(([, length]) => perSecond * length >= 1) ?? [];
  if (!unit) return "less than one event a day";
  return `about ${count(Number((perSecond * length).toPrecision(2)), "event")} ${unit === "hour" ? "an" : "a"} ${unit}`;
}
