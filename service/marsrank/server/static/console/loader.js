// Keeps panels in step with the newest request. An answer to an older one is never drawn.
import { element, heading, redraw } from "./dom.js";

export class Loader {
  #newest = new AbortController();

  /** `panels` has each panel's element, and the title that it has while it holds no answer. */
  constructor(panels) {
    this.panels = panels;
  }

  get isBusy() {
    return this.panels[0].node.ariaBusy === "true";
  }

  /** Drops the request that is under way, and marks what is on show as out of date. */
  expire() {
    this.#newest.abort();
    this.#newest = new AbortController();
    for (const { node } of this.panels) node.ariaBusy = "true";
  }

  /** `work(signal)` gives the content of each panel. If it fails, the first one says why, and the error is returned. */
  async load(work) {
    this.expire();
    const { signal } = this.#newest;
    let contents, error;
    try {
      contents = await work(signal);
    } catch (caught) {
      error = caught;
      contents = this.panels.map(({ title }) => [heading(title)]);
      contents[0].push(element("p", { className: "error", role: "alert" }, error.message));
    }
    if (signal.aborted) return undefined;
    this.panels.forEach(({ node }, index) => {
      redraw(node, contents[index]);
      node.ariaBusy = "false";
    });
    return error;
  }
}
