// Draws the user's decay curves against age, with their events on the mixture. The age axis is logarithmic.
import { element } from "./dom.js";
import { DAY_S, duration } from "./format.js";

const [WIDTH, HEIGHT] = [420, 180];
const [LEFT, RIGHT, TOP, BOTTOM] = [28, WIDTH - 26, 22, HEIGHT - 20];
const POINTS = 80;
const COLOURS = 4;
const TICKS = [
  [1 / 1440, "1 min"],
  [1 / 144, "10 min"],
  [1 / 24, "1 h"],
  [1 / 4, "6 h"],
  [1, "1 d"],
  [7, "7 d"],
  [30, "30 d"],
  [365, "1 y"],
  [3650, "10 y"],
];

export function decayChart({ lambda: rates, alpha: mixing, half_lives_days: halfLives, events }) {
  const ages = events.map((event) => event.age_days);
  const ticks = ticksAround(Math.min(...ages, halfLives[0] / 4), Math.max(...ages, 2 * halfLives.at(-1)));
  const [youngest, oldest] = [ticks[0][0], ticks.at(-1)[0]];
  const clamped = (days) => Math.min(Math.max(days, youngest), oldest);
  const x = (days) => LEFT + ((RIGHT - LEFT) * Math.log(clamped(days) / youngest)) / Math.log(oldest / youngest);
  const y = (weight) => BOTTOM - (BOTTOM - TOP) * weight;

  const grid = Array.from({ length: POINTS + 1 }, (_, step) => youngest * (oldest / youngest) ** (step / POINTS));
  const curve = (name, weight) =>
    shape("polyline", { class: name, points: grid.map((days) => `${x(days)},${y(weight(days))}`).join(" ") });
  const dot = ({ item_id: id, age_days: days, time_weight: weight }) =>
    shape("circle", { cx: x(days), cy: y(weight), r: 4.5 }, shape("title", {}, `${id}, ${duration(days * DAY_S)} ago`));

  const chart = shape(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Time weight against an event's age" },
    shape("text", { x: 0, y: 10 }, "Time weight against an event's age"),
    ...[0, 0.5, 1].flatMap((weight) => [
      shape("line", { x1: LEFT, x2: RIGHT, y1: y(weight), y2: y(weight) }),
      shape("text", { x: LEFT - 7, y: y(weight) + 4, "text-anchor": "end" }, String(weight)),
    ]),
    ...ticks.flatMap(([days, name]) => [
      shape("line", { x1: x(days), x2: x(days), y1: TOP, y2: BOTTOM }),
      shape("text", { x: x(days), y: HEIGHT - 4, "text-anchor": "middle" }, name),
    ]),
    ...rates.map((rate, k) => curve(colourOf(k), (days) => Math.exp(-rate * days))),
    curve("mix", (days) => rates.reduce((sum, rate, k) => sum + mixing[k] * Math.exp(-rate * days), 0)),
    ...events.map(dot),
  );
  return element("figure", {}, chart, legend(halfLives, mixing));
}

function legend(halfLives, mixing) {
  const entry = (className, text) => element("span", { className }, text);
  const rate = (days, k) =>
    entry(colourOf(k), `half-life ${duration(days * DAY_S)}, share ${Math.round(100 * mixing[k])}%`);
  return element("figcaption", {}, ...halfLives.map(rate), entry("mix", "their mixture, with the user's events"));
}

/** At least two, which hold both ages between them if any do. */
function ticksAround(youngest, oldest) {
  const first = Math.min(
    Math.max(
      TICKS.findLastIndex(([days]) => days <= youngest),
      0,
    ),
    TICKS.length - 2,
  );
  const last = TICKS.findIndex(([days], index) => index > first && days >= oldest);
  return TICKS.slice(first, last < 0 ? undefined : last + 1);
}

const colourOf = (k) => `rate-${k % COLOURS}`;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
