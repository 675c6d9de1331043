// The form that asks for the service's key.
import { get, hasKey, setKey } from "./api.js";
import { byId } from "./dom.js";

const QUOTES = /["'‘’“”„«»]/;

export const needsKey = () => !hasKey() && !byId("key-form").hidden;

/** Opens the form, once the service has refused a call. */
export function askForKey() {
  if (hasKey()) byId("key-error").textContent = "The service no longer takes this key.";
  setKey("");
  open();
}

export function whenKeyWorks(then) {
  byId("change-key").addEventListener("click", open);
  byId("keep-key").addEventListener("click", close);
  byId("key-form").addEventListener("keydown", ({ key }) => key === "Escape" && hasKey() && close());
  byId("key-form").addEventListener("submit", async (event) => {
    event.preventDefault();
    byId("key-error").textContent = "";
    const fault = await faultOf(byId("key").value.trim());
    byId("key-error").textContent = fault;
    byId("key").ariaInvalid = String(Boolean(fault));
    if (fault) return;
    close();
    then();
  });
}

function close() {
  byId("key").value = byId("key-error").textContent = "";
  byId("key").ariaInvalid = "false";
  byId("key-form").hidden = true;
  byId("change-key").hidden = false;
  byId("change-key").focus();
}

function open() {
  byId("keep-key").hidden = !hasKey();
  if (!byId("key-form").hidden) return;
  byId("key-form").hidden = false;
  byId("key").focus();
}

async function faultOf(key) {
  if (!key) return "Enter the key.";
  try {
    await get("model", { key });
  } catch (error) {
    if (error.status !== 401 && error.status !== 400) return error.message;
    return QUOTES.test(key) ? "This key is wrong. Enter it without the quotes." : "This key is wrong.";
  }
  setKey(key);
  return "";
}
