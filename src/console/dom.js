// The parts that pages are made of. Strings only ever become text nodes, never markup.

import { api, Problem } from "./api.js";
import { sentence } from "./format.js";

/** @typedef {Node | string | null | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  fill(element, ...children);
  return element;
}

/** @type {(element: Element, ...children: Child[]) => void} */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
}

/**
 * Leaves unchanged text alone, so that it stays selected and is not read out again.
 * @type {(element: Element, text: string) => void}
 */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @type {(state: string) => HTMLElement} */
export const badge = (state) =>
  h("span", { class: `badge ${state}` }, sentence(state.replace("_", " ")));

/** @type {(title: string, ...children: Child[]) => HTMLElement} */
export const card = (title, ...children) =>
  h("section", { class: "card" }, h("h2", {}, title), ...children);

/** @type {(label: string, name: string, attributes?: Record<string, string>, hint?: string) => HTMLElement} */
export function field(label, name, attributes = {}, hint = "") {
  const input = h("input", { name, autocomplete: "off", ...attributes });
  return h("label", {}, h("span", {}, label), input, hint && h("small", {}, hint));
}

/** Says how something went. It takes no room while it has nothing to say. */
export class Notice {
  element = h("p", { class: "notice", role: "status" });

  /** @param {string} text */
  say(text, tone = "good") {
    this.element.className = `notice ${tone}`;
    write(this.element, text && sentence(text));
  }

  /** @param {() => Promise<string | void>} work */
  async report(work) {
    try {
      this.say((await work()) || "");
    } catch (error) {
      this.say(`${error instanceof Error ? error.message : error}.`, "bad");
    }
  }
}

/**
 * Ignores presses while one is under way. `disabled` would throw the keyboard's focus away.
 * @type {(control: HTMLElement, work: () => Promise<void>) => Promise<void>}
 */
async function oneAtATime(control, work) {
  if (control.hasAttribute("aria-busy")) return;
  control.setAttribute("aria-busy", "true");
  await work();
  control.removeAttribute("aria-busy");
}

/** @type {(label: string, notice: Notice, action: () => Promise<string | void>, kind?: string) => HTMLButtonElement} */
export function button(label, notice, action, kind = "") {
  const element = h("button", { type: "button", class: kind }, label);
  element.addEventListener("click", () => oneAtATime(element, () => notice.report(action)));
  return element;
}

/**
 * @param {{ label: string, kind?: string, submit: (value: (name: string) => string) => Promise<string | void> }} how
 * @param {Child[]} fields
 */
export function form({ label, kind = "", submit }, ...fields) {
  const [notice, send] = [new Notice(), h("button", { class: "primary" }, label)];
  const element = h("form", { class: kind }, ...fields, send, notice.element);

  /** @param {import("./api.js").FieldError} error */
  const mark = ({ field, detail }) => {
    const input = element.elements.namedItem(field);
    if (!(input instanceof HTMLInputElement)) return `${field} ${detail}`;
    input.setAttribute("aria-invalid", "true");
    input.focus();
    return `${input.previousElementSibling?.textContent} ${detail}`;
  };
  const attempt = async () => {
    for (const input of element.elements) input.removeAttribute("aria-invalid");
    const data = new FormData(element);
    try {
      return await submit((name) => String(data.get(name) ?? "").trim());
    } catch (error) {
      if (!(error instanceof Problem && error.errors.length)) throw error;
      throw new Error(error.errors.map(mark).join(". "));
    }
  };
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    oneAtATime(send, () => notice.report(attempt));
  });
  return element;
}

/**
 * One of the API's lists, a page at a time. On a phone each row becomes a card.
 * @template {{ id: string }} Item
 * @param {{ path: string, query?: Record<string, string>, empty: string, columns: string[],
 *   cells: (item: Item, notice: Notice, redraw: (item: Item) => void) => Child[] }} list
 */
export function table({ path, query = {}, empty, columns, cells }) {
  const [notice, rows] = [new Notice(), h("tbody")];
  const head = h("tr", {}, ...columns.map((name) => h("th", { scope: "col" }, name)));
  const grid = h("table", { hidden: "" }, h("thead", {}, head), rows);
  const blank = h("p", { class: "empty" }, "Loading…");
  const parameters = new URLSearchParams(query);

  /** @type {(item: Item, row?: HTMLElement) => HTMLElement} */
  const draw = (item, row = h("tr", { tabindex: "-1" })) => {
    const content = cells(item, notice, (changed) => draw(changed, row).focus());
    fill(row, ...content.map((cell, n) => h("td", { "data-label": columns[n] }, cell)));
    return row;
  };
  const load = async () => {
    try {
      /** @type {{ data: Item[], has_more: boolean }} */
      const page = await api(`${path}?${parameters}`);
      for (const item of page.data) {
        rows.append(draw(item));
        parameters.set("starting_after", item.id);
      }
      [more.textContent, more.hidden] = ["Show more", !page.has_more];
      grid.hidden = !rows.hasChildNodes();
      [blank.textContent, blank.hidden] = [empty, !grid.hidden];
    } catch (error) {
      [more.textContent, more.hidden, blank.hidden] = ["Try again", false, true];
      throw error;
    }
  };
  /** @type {HTMLButtonElement} */
  const more = button("", notice, load);
  more.hidden = true;
  notice.report(load);
  return h("div", { class: "stack" }, notice.element, grid, blank, more);
}
