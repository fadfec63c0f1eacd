// The catalogue.

import { may } from "../lib/access.js";
import { badge, choice, download, field, h, link, searchForm } from "../lib/dom.js";
import { count, moment, money, timeZone } from "../lib/format.js";
import { language, t, word } from "../lib/language.js";
import { table } from "../lib/table.js";

const STATES = ["draft", "scheduled", "on_sale", "paused", "sold_out", "ended"];

/** @param {Record<string, string>} query */
const list = (query) =>
  table({
    path: "/admin/vouchers",
    query,
    empty: Object.keys(query).length
      ? t("No voucher matches.")
      : t("Nothing is on sale yet. Create a voucher to begin."),
    columns: [t("Voucher"), t("State"), t("Left"), t("Price"), t("Shop"), t("Start")],
    /** @param {import("../lib/api.js").Voucher} voucher */
    cells: (voucher) => [
      h("a", { href: `#/sales/${voucher.id}` }, h("bdi", {}, voucher.title)),
      h("span", {}, badge(voucher.state), voucher.unlisted && h("small", {}, ` ${t("Unlisted")}`)),
      t("{left} of {stock}", { left: count(voucher.remaining), stock: count(voucher.stock) }),
      money(voucher.price, voucher.currency),
      voucher.shop_id && h("bdi", {}, voucher.shop_id),
      moment(voucher.starts_at),
    ],
  });

/** @param {URLSearchParams} asked */
export function salesPage(asked) {
  const sheet = { language, time_zone: timeZone };
  const actions = h(
    "div",
    { class: "actions" },
    download(t("Export"), "/admin/vouchers.csv", sheet),
    may("catalogue") && link(t("Import a sheet"), "#/sales/import"),
    may("catalogue") && link(t("New voucher"), "#/sales/new", "primary"),
  );
  /** @type {[string, string][]} */
  const states = STATES.map((state) => [state, word(state)]);
  return [
    h("div", { class: "row" }, h("h1", {}, t("Sales")), actions),
    ...searchForm(
      { label: t("Find"), asked, results: (query) => [list(query)] },
      field(t("Title or external ID"), "q", { type: "search" }),
      choice(t("State"), "state", [["", t("Any")], ...states]),
      h("input", { type: "hidden", name: "campaign_id" }),
    ),
  ];
}
