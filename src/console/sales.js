import { badge, h, table } from "./dom.js";
import { count, moment, money } from "./format.js";

export function salesPage() {
  const create = h("a", { class: "button primary", href: "#/sales/new" }, "New voucher");
  const list = table({
    path: "/vouchers",
    empty: "Nothing is on sale yet. Create a voucher to begin.",
    columns: ["Voucher", "State", "Left", "Price", "Starts"],
    /** @param {import("./api.js").Voucher} voucher */
    cells: (voucher) => [
      h("a", { href: `#/sales/${voucher.id}` }, h("bdi", {}, voucher.title)),
      badge(voucher.state),
      `${count(voucher.remaining)} of ${count(voucher.stock)}`,
      money(voucher.price, voucher.currency),
      moment(voucher.starts_at),
    ],
  });
  return [
    h("div", { class: "row" }, h("h1", {}, "Sales"), create),
    h("section", { class: "card" }, list),
  ];
}
