// Finding orders.

import { may } from "../lib/access.js";
import { api, ignoring } from "../lib/api.js";
import { badge, choice, download, field, h, loaded, searchForm } from "../lib/dom.js";
import { count, moment, money } from "../lib/format.js";
import { t, word } from "../lib/language.js";
import { orderActions } from "./order.js";
import { table } from "../lib/table.js";

/** @typedef {import("../lib/api.js").Order} Order */

const STATUSES = ["unpaid", "paid", "redeemed", "cancelled", "expired", "refunded", "rejected"];

/** @type {(title: string, query: Record<string, string>) => HTMLElement[]} */
function list(title, query) {
  const exports = [
    download(t("Export CSV"), "/admin/orders.csv", query),
    download(t("Export for Excel"), "/admin/orders.csv", { ...query, for: "excel" }),
  ];
  const orders = table({
    path: "/admin/orders",
    query,
    empty: t("No stored order matches."),
    columns: [
      t("Order"),
      t("User"),
      t("Voucher"),
      t("Status"),
      t("Units"),
      t("Total"),
      t("Won"),
      t("Actions"),
    ],
    /** @type {(order: Order, notice: import("../lib/dom.js").Notice, redraw: (order: Order) => void) => import("../lib/dom.js").Child[]} */
    cells: (order, notice, redraw) => [
      h("a", { href: `#/orders/${order.id}` }, h("code", {}, order.id)),
      h("bdi", {}, order.user_id),
      h(
        may("read") ? "a" : "span",
        { href: `#/sales/${order.voucher_id}` },
        h("bdi", {}, order.title),
      ),
      badge(order.status),
      count(order.quantity),
      money(order.total, order.currency),
      moment(order.created_at),
      orderActions(order, notice, redraw),
    ],
  });
  return [h("div", { class: "row" }, h("h2", {}, title), ...exports), orders];
}

/**
 * The text may be any of four things, or several at once: a user can be called by a number.
 * @type {(text: string, filters: Record<string, string>) => Promise<HTMLElement[]>}
 */
async function matches(text, filters) {
  const titles = {
    code: t("With this code"),
    payment_id: t("With this payment"),
    user_id: t("Of this user"),
  };
  const lists = Object.entries(titles).map(async ([name, title]) => {
    const query = { ...filters, [name]: text };
    const first = api(`/admin/orders?${new URLSearchParams({ ...query, limit: "1" })}`);
    return (await first.catch(ignoring("invalid_input")))?.data.length ? list(title, query) : [];
  });
  const id = /^#?(\d{1,19})$/.exec(text.normalize("NFKC"))?.[1];
  const [order, ...found] = await Promise.all([
    id && api(`/admin/orders/${id}`).catch(ignoring("order_not_found")),
    ...lists,
  ]);
  const others = found.flat();
  if (!order)
    return others.length ? others : [h("p", { class: "empty" }, t("No stored order matches."))];
  if (!others.length) location.replace(`#/orders/${order.id}`);
  return [h("a", { href: `#/orders/${order.id}` }, t("Order {id}", order)), ...others];
}

/** @param {Record<string, string>} query */
const results = ({ text, ...filters }) =>
  text ? [loaded(() => matches(text, filters))] : list(t("Newest first"), filters);

/** @param {URLSearchParams} asked */
export function ordersPage(asked) {
  /** @type {[string, string][]} */
  const statuses = STATUSES.map((status) => [status, word(status)]);
  return [
    h("h1", {}, t("Orders")),
    ...searchForm(
      { label: t("Find"), asked, results },
      field(t("Order, code, payment or user"), "text", { type: "search" }),
      field(t("Voucher ID"), "voucher_id", { inputmode: "numeric" }),
      choice(t("Status"), "status", [["", t("Any")], ...statuses]),
    ),
  ];
}
