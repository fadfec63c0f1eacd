// Tables. On a phone each row becomes a card.

import { api } from "./api.js";
import { button, fill, h, Notice } from "./dom.js";
import { t } from "./language.js";

/** @typedef {import("./dom.js").Child} Child */

/** @type {(columns: string[], rows: HTMLElement) => HTMLElement} */
function frame(columns, rows) {
  const head = h("tr", {}, ...columns.map((name) => h("th", { scope: "col" }, name)));
  return h("table", {}, h("thead", {}, head), rows);
}

/** @type {(columns: string[], content: Child[]) => HTMLElement[]} */
const labelled = (columns, content) =>
  content.map((cell, n) => h("td", { "data-label": columns[n] }, cell));

/** @type {(columns: string[], rows: Child[][]) => HTMLElement} */
export const grid = (columns, rows) =>
  frame(columns, h("tbody", {}, ...rows.map((row) => h("tr", {}, ...labelled(columns, row)))));

/**
 * One of the API's lists, a page at a time.
 * @template Item
 * @param {{ path: string, query?: Record<string, string>, empty: string, columns: string[],
 *   cells: (item: Item, notice: Notice, redraw: (item: Item) => void) => Child[] }} list
 */
export function table({ path, query = {}, empty, columns, cells }) {
  const [notice, rows] = [new Notice(), h("tbody")];
  const [shown, blank] = [frame(columns, rows), h("p", { class: "empty" }, t("Loading…"))];
  const parameters = new URLSearchParams(query);

  /** @type {(item: Item, row?: HTMLElement) => HTMLElement} */
  const draw = (item, row = h("tr", { tabindex: "-1" })) => {
    const content = cells(item, notice, (changed) => draw(changed, row).focus());
    fill(row, ...labelled(columns, content));
    return row;
  };
  const load = async () => {
    try {
      const page = await api(`${path}?${parameters}`);
      for (const item of page.data) {
        rows.append(draw(item));
        parameters.set("starting_after", item.id);
      }
      [more.textContent, more.hidden] = [t("Show more"), !page.has_more];
      shown.hidden = !rows.hasChildNodes();
      [blank.textContent, blank.hidden] = [empty, !shown.hidden];
    } catch (error) {
      [more.textContent, more.hidden, blank.hidden] = [t("Try again"), false, true];
      throw error;
    }
  };
  /** @type {HTMLButtonElement} */
  const more = button("", notice, load);
  [more.hidden, shown.hidden] = [true, true];
  notice.report(load);
  return h("div", { class: "stack" }, notice.element, shown, blank, more);
}
