// Shows an item by its title and attributes, which the service gives one item at a time.
import { get } from "./api.js";
import { element, present } from "./dom.js";

const ATTRIBUTES_SHOWN = 4;
const LONGEST_TITLE = 100;
const LONGEST_VALUE = 30;

// What each item was when it was last read. A new label shows this until its own answer comes, and so does not flicker.
const lastSeen = new Map();

const spelled = (value) => [value].flat().join(" | ");

/** Makes the labels of one answer. Each item is read once, and not at all unless `mayRead`. */
export class ItemLabels {
  #reads = new Map();

  constructor({ unknown_items: unknown }, mayRead, signal) {
    Object.assign(this, { unknown: new Set(unknown), mayRead, signal });
  }

  /** A button that asks for similar items. Below it stands `detail`, or else the item's attributes. */
  label(id, detail, { explored, filler, because } = {}) {
    const button = element("button", { className: "link item", value: id, title: `Items similar to ${id}` });
    const below = element("small");
    this.#follow(id, (item) => {
      button.textContent = titleOf(item) || shownId(id);
      const parts = present([titleOf(item) && id, ...(detail ?? attributesOf(item))]);
      below.replaceChildren(...parts.map((text) => element("span", { className: "part" }, text)));
    });
    return element(
      "div",
      {},
      button,
      this.unknown.has(id) && element("span", { className: "tag" }, "unknown"),
      explored && element("span", { className: "tag explored" }, "explored"),
      filler && element("span", { className: "tag filler" }, "filler"),
      below,
      because && element("small", { className: "because" }, ...this.#reason(id, because)),
    );
  }

  #reason(id, because) {
    return because === id ? ["because the user has had it"] : ["because of ", this.name(because)];
  }

  name(id) {
    const node = element("q");
    this.#follow(id, (item) => (node.textContent = titleOf(item) || id));
    return node;
  }

  #follow(id, draw) {
    draw(this.mayRead ? lastSeen.get(id) : undefined);
    if (!this.mayRead) return;
    if (!this.#reads.has(id)) this.#reads.set(id, read(id, this.signal));
    this.#reads.get(id).then(draw);
  }
}

async function read(id, signal) {
  try {
    lastSeen.set(id, await get(`items/${encodeURIComponent(id)}`, { signal }));
  } catch (error) {
    // An id alone is label enough, and the list itself says when the service or the store is down.
    if (error.status === 404) lastSeen.delete(id);
  }
  return lastSeen.get(id);
}

/** Cuts between whole characters, of which an emoji may have many code points. */
function shortened(text, length) {
  const characters = Array.from(new Intl.Segmenter().segment(text), (one) => one.segment);
  return characters.length > length ? `${characters.slice(0, length).join("")}…` : text;
}

const isVisible = (text) => /[^\s\p{C}\p{Default_Ignorable_Code_Point}]/u.test(text);
const shownId = (id) => (isVisible(id) ? id : `“${id}”`);

function titleOf(item) {
  const title = spelled(item?.features.title).trim();
  return isVisible(title) ? shortened(title, LONGEST_TITLE) : "";
}

function attributesOf(item) {
  if (!item) return [];
  const others = Object.entries(item.features).filter(([name]) => name !== "title");
  const texts = [spelled(item.category), ...others.map(([name, value]) => `${name} ${spelled(value)}`)];
  return texts
    .filter(Boolean)
    .slice(0, ATTRIBUTES_SHOWN)
    .map((text) => shortened(text, LONGEST_VALUE));
}
