// One sale, live.

import { api, Problem, poll } from "./api.js";
import { chart, SECONDS } from "./chart.js";
import { badge, button, card, field, fill, form, h, Notice, write } from "./dom.js";
import { count, moment, money, readUnits, sentence } from "./format.js";

/**
 * @typedef {import("./api.js").Voucher} Voucher
 * @typedef {{ at: string, won: number, refused: number, remaining: number }} Second
 * @typedef {{ now: string, voucher: Voucher, traffic: Second[],
 *   audit: { verdict: "holds" | "unknown" | "broken", problem: string | null,
 *     queued: number | null } }} Stats
 */

const VERDICTS = { holds: "The promises hold", unknown: "Cannot tell", broken: "Drift found" };

/** @type {(time: string) => number} */
const secondOf = (time) => Math.floor(Date.parse(time) / 1000);

/** @type {(label: string, id: string) => { element: HTMLElement, set: (value: number | null) => void }} */
function figure(label, id) {
  const number = h("strong", { id }, "–");
  return {
    element: h("div", { class: "card figure" }, h("span", {}, label), number),
    set: (value) => write(number, value === null ? "–" : count(value)),
  };
}

function dashboard() {
  const figures = [
    figure("Units left", "left"),
    figure("Units taken", "taken"),
    figure("Wins and refusals a second", "rate"),
    figure("Waiting to be stored", "queued"),
  ];
  const [stock, rates] = [chart("Stock", ["Left"]), chart("Each second", ["Refused", "Won"])];
  /**
   * What this page saw itself, for the seconds in which nobody tried to buy.
   * @type {Map<number, number>}
   */
  const seen = new Map();

  /** @param {Stats} stats */
  const show = ({ now, voucher, traffic, audit }) => {
    // The current second's reports are not all in.
    const window = Array.from({ length: SECONDS }, (_, n) => secondOf(now) - SECONDS + n);
    const reports = new Map(traffic.map((second) => [secondOf(second.at), second]));
    seen.set(secondOf(now), voucher.remaining);
    for (const at of seen.keys()) if (at < window[0]) seen.delete(at);

    /** @type {(at: number) => number | undefined} */
    const leftAt = (at) => reports.get(at)?.remaining ?? seen.get(at);
    const first = window.find((at) => leftAt(at) !== undefined) ?? secondOf(now);
    let left = (leftAt(first) ?? 0) + (reports.get(first)?.won ?? 0);
    const lefts = window.map((at) => {
      left = leftAt(at) ?? left;
      return left;
    });
    const won = window.map((at) => reports.get(at)?.won ?? 0);
    const refused = window.map((at) => reports.get(at)?.refused ?? 0);
    stock.draw([lefts]);
    rates.draw([refused, won]);

    const rate = won[SECONDS - 1] + refused[SECONDS - 1];
    const values = [voucher.remaining, voucher.stock - voucher.remaining, rate, audit.queued];
    for (const [n, value] of values.entries()) figures[n].set(value);
  };
  const elements = [
    h("div", { class: "figures" }, ...figures.map((one) => one.element)),
    h("div", { class: "columns" }, stock.element, rates.element),
  ];
  return { elements, show };
}

/** @param {string} id */
function auditCard(id) {
  const [notice, verdict] = [new Notice(), h("p", { id: "verdict" })];
  const recount = async () => {
    const audit = await api(`/admin/vouchers/${id}/audit`, { seconds: 180 });
    if (!audit.ok) throw new Error(audit.problems.join("; "));
    const [orders, buyers] = [count(audit.live_orders), count(audit.buyers)];
    return `Live orders: ${orders}. Buyers: ${buyers}. Rejected: ${count(audit.rejected_orders)}.`;
  };
  const hint = h("small", {}, "Redis and Postgres are compared every second.");
  const row = h(
    "div",
    { class: "row" },
    h("div", {}, verdict, hint),
    button("Recount", notice, recount),
  );
  return {
    element: card("Audit", row, notice.element),
    /** @param {Stats["audit"]} audit */
    show(audit) {
      verdict.className = `key ${audit.verdict}`;
      write(verdict, VERDICTS[audit.verdict] + (audit.problem ? `: ${audit.problem}` : ""));
    },
  };
}

/** @type {(id: string, left: AbortSignal) => HTMLElement[]} */
export function salePage(id, left) {
  const [title, state, facts] = [
    h("bdi", {}, `Voucher ${id}`),
    h("span", { id: "state" }),
    h("small"),
  ];
  const [outage, notice, live, audit] = [new Notice(), new Notice(), dashboard(), auditCard(id)];
  let changes = 0;

  /** @param {Voucher} voucher */
  const showTerms = (voucher) => {
    write(title, voucher.title);
    pause.classList.toggle("primary", !voucher.paused);
    resume.classList.toggle("primary", voucher.paused);
    fill(state, badge(voucher.state));
    const until = voucher.ends_at ? ` until ${moment(voucher.ends_at)}` : "";
    const price = money(voucher.price, voucher.currency);
    const period = `from ${moment(voucher.starts_at)}${until}`;
    write(facts, `Voucher ${id} · ${price} · stock ${count(voucher.stock)} · ${period}`);
  };
  /** @param {object} body */
  const change = async (body) => {
    showTerms(await api(`/admin/vouchers/${id}`, { method: "PATCH", body }));
    changes++;
  };
  // Two buttons: with one, a double click or a colleague's pause would start the sale again.
  /** @type {HTMLButtonElement[]} */
  const [pause, resume] = [
    button("Pause", notice, () => change({ paused: true })),
    button("Resume", notice, () => change({ paused: false })),
  ];
  const orders = h("a", { class: "button", href: `#/orders?voucher_id=${id}` }, "Orders");
  const actions = h("div", { class: "actions" }, orders, resume, pause);
  const restock = form(
    {
      label: "Restock",
      kind: "inline",
      submit: async (value) => {
        const stock = readUnits("stock", value("stock"));
        await change({ stock });
        return `The stock is now ${count(stock)}.`;
      },
    },
    field("New total, with the units taken", "stock", { inputmode: "numeric", required: "" }),
  );
  const controls = h("div", { class: "columns" }, card("Change the stock", restock), audit.element);
  const body = h("div", { class: "stack", hidden: "" }, ...live.elements, controls);

  const refresh = async () => {
    const before = changes;
    /** @type {Stats} */
    const stats = await api(`/admin/vouchers/${id}/stats`).catch((error) => {
      actions.hidden = error instanceof Problem && error.code === "voucher_not_found";
      throw body.hidden ? error : new Error(`${sentence(error.message)}. These figures are stale`);
    });
    // An answer from before a change would seem to undo it.
    if (before === changes) showTerms(stats.voucher);
    live.show(stats);
    audit.show(stats.audit);
    [body.hidden, actions.hidden] = [false, false];
  };
  poll(left, 800, () => outage.report(refresh));

  const heading = h("div", {}, h("h1", {}, title, " ", state), facts);
  return [h("div", { class: "row" }, heading, actions), notice.element, outage.element, body];
}
