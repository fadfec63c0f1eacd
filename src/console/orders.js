// Finding orders, and acting on one.

import { post, randomId } from "./api.js";
import { badge, button, card, field, fill, form, h, table } from "./dom.js";
import { moment, money, sentence } from "./format.js";

/** @typedef {import("./api.js").Order} Order */

const FILTERS = ["user_id", "voucher_id", "status"];
const STATUSES = ["unpaid", "paid", "redeemed", "cancelled", "expired", "refunded", "rejected"];

/** The same for all of this page's tries at a code, so that a lost answer can be asked for again. */
const redemptions = new Map();

/** @type {(code: string) => Promise<Order>} */
async function redeem(code) {
  if (!redemptions.has(code)) redemptions.set(code, `console-${randomId()}`);
  const order = await post("/admin/redemptions", { code, redemption_id: redemptions.get(code) });
  redemptions.delete(code);
  return order;
}

/** @type {(order: Order, notice: import("./dom.js").Notice, redraw: (order: Order) => void) => HTMLElement} */
function actions(order, notice, redraw) {
  /** @type {(label: string, effect: string, act: () => Promise<Order>) => HTMLElement} */
  const action = (label, effect, act) =>
    button(label, notice, async () => {
      if (!confirm(`${label} order ${order.id}? ${effect}`)) return;
      const changed = await act();
      redraw(changed);
      return `Order ${order.id} is ${changed.status}.`;
    });
  /** @param {string} verb */
  const end = (verb) => () => post(`/admin/orders/${order.id}/${verb}`);
  const isPaid = order.status === "paid";
  return h(
    "div",
    { class: "actions" },
    order.status === "unpaid" && action("Cancel", "Its unit goes back on sale.", end("cancel")),
    isPaid && action("Redeem", "That is final.", () => redeem(String(order.redemption_code))),
    isPaid && action("Refund", "You must return the money yourself.", end("refund")),
  );
}

/** @param {Record<string, string>} query */
function results(query) {
  /** @type {(label: string, more: Record<string, string>) => HTMLElement} */
  const exportLink = (label, more) => {
    const href = `/api/v1/admin/orders.csv?${new URLSearchParams({ ...query, ...more })}`;
    return h("a", { class: "button", href, download: "orders.csv" }, label);
  };
  const exports = [exportLink("Export CSV", {}), exportLink("Export for Excel", { for: "excel" })];
  const list = table({
    path: "/admin/orders",
    query,
    empty: "No stored order matches.",
    columns: ["Order", "User", "Voucher", "Status", "Price", "Won", "Actions"],
    /** @type {(order: Order, notice: import("./dom.js").Notice, redraw: (order: Order) => void) => import("./dom.js").Child[]} */
    cells: (order, notice, redraw) => [
      h("code", {}, order.id),
      h("bdi", {}, order.user_id),
      h("a", { href: `#/sales/${order.voucher_id}` }, order.voucher_id),
      badge(order.status),
      money(order.price, order.currency),
      moment(order.created_at),
      actions(order, notice, redraw),
    ],
  });
  return [h("div", { class: "row" }, h("h2", {}, "Newest first"), ...exports), list];
}

/** @param {URLSearchParams} asked */
export function ordersPage(asked) {
  const found = h("section", { class: "card" });
  /** @param {(name: string) => string} value */
  const submit = async (value) => {
    const query = Object.fromEntries(FILTERS.filter(value).map((name) => [name, value(name)]));
    history.replaceState(null, "", `#/orders?${new URLSearchParams(query)}`);
    fill(found, ...results(query));
  };
  /** @param {string} name */
  const given = (name) => asked.get(name) ?? "";
  submit(given);

  const options = STATUSES.map((value) => h("option", { value }, sentence(value)));
  const status = h("select", { name: "status" }, h("option", { value: "" }, "Any"), ...options);
  status.value = given("status");
  const search = form(
    { label: "Find", kind: "inline", submit },
    field("User id", "user_id", { value: given("user_id") }),
    field("Voucher id", "voucher_id", { value: given("voucher_id"), inputmode: "numeric" }),
    h("label", {}, h("span", {}, "Status"), status),
  );
  /** @type {HTMLFormElement} */
  const byCode = form(
    {
      label: "Redeem code",
      kind: "inline",
      submit: async (value) => {
        const order = await redeem(value("code"));
        // Or a second press would be told that the code has been used.
        byCode.reset();
        return `Order ${order.id} is redeemed.`;
      },
    },
    field("The code that the buyer shows", "code", { required: "" }),
  );
  return [
    h("h1", {}, "Orders"),
    h("section", { class: "card" }, search),
    found,
    card("At the till", byCode),
  ];
}
