// Calls the service, and puts its refusals in plain sentences.
import { headerValue, send } from "../http.js";
import { sentence } from "./format.js";

// The inputs of the form that a request's fields come from.
const INPUTS = { user_id: "user", items: "candidates", history: "history", filter: "filter", shelf: "shelf" };

/** `input` is the id of the input at fault, if there is one. */
export class Problem extends Error {
  constructor(message, { status, input } = {}) {
    super(message);
    Object.assign(this, { status, input });
  }
}

// The key lives in the page's memory only.
let acceptedKey = "";
export const setKey = (key) => (acceptedKey = key);
export const hasKey = () => acceptedKey !== "";

/** `options` may have a `signal`, and a `key` to try. */
export const get = (path, options = {}) => call(path, options);

/** The console's requests are probes, which stay out of drift and the journal, and so out of a test's results. */
export const ask = (endpoint, request, signal) =>
  call(endpoint, { method: "POST", body: JSON.stringify({ ...request, probe: true }), signal });

async function call(path, { key = acceptedKey, ...options }) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: headerValue(`Bearer ${key}`) }) };
  const response = await send(`v1/${path}`, { ...options, headers });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const { status } = response;
  if (typeof answer?.detail !== "string") {
    throw new Problem(`Something between this page and the service answered in its place, with status ${status}.`);
  }
  const input = INPUTS[answer.field?.match(/^\w+/)?.[0]];
  throw new Problem(inPlainWords(status, answer, input), { status, input });
}

function inPlainWords(status, { detail, field }, input) {
  const cause = field ? detail.slice(`${field}: `.length) : detail;
  if (status === 401) return "Enter the service's API key above.";
  if (status === 413) return "The request is too large for the service. Shorten the candidates or the history.";
  if (field === "Host") return "The service has no key, and does not answer to this host name. See --allowed-hosts.";
  if (status === 403 && ["only_seen", "because"].includes(field)) return `This shelf's “${field}” ${cause}.`;
  if (status !== 400 && status !== 422) return sentence(cause);
  const attribute = field?.match(/^filter\.(.+)/)?.[1];
  if (attribute) return `The filter cannot use “${attribute}”. ${sentence(cause)}`;
  if (input === "shelf") return sentence(cause);
  if (/^(boost|max_per|fields)/.test(field)) return `This shelf's “${field}” cannot be used. ${sentence(cause)}`;
  if (cause.startsWith("holds ")) return `The ${input} field ${cause}.`;
  return `The service cannot read the ${input ? `${input} field` : "request"}. It may be too long.`;
}
