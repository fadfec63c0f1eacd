// Campaigns: one limit, and one pause, over many vouchers.

import { key, may } from "../lib/access.js";
import { patch, post } from "../lib/api.js";
import { badge, button, card, field, fill, form, h } from "../lib/dom.js";
import { count, readUnits } from "../lib/format.js";
import { t } from "../lib/language.js";
import { table } from "../lib/table.js";

/**
 * @typedef {{ id: string, name: string, shop_id: string | null, max_units_per_user: number | null,
 *   paused: boolean, totals: { vouchers: number, stock: number, taken: number } }} Campaign
 */

const LIMIT = "max_units_per_user";

export function campaignsPage() {
  const [list, editor] = [h("section", { class: "card" }), h("div")];

  /** @param {Campaign} [old] */
  const edit = (old) => {
    /** @param {(name: string) => string} value */
    const submit = async (value) => {
      const terms = {
        name: value("name"),
        [LIMIT]: value(LIMIT) ? readUnits(LIMIT, value(LIMIT)) : null,
      };
      if (old) await patch(`/admin/campaigns/${old.id}`, terms);
      else await post("/admin/campaigns", { ...terms, shop_id: value("shop_id") || key.shop_id });
      draw();
    };
    const limit = { value: String(old?.[LIMIT] ?? ""), inputmode: "numeric" };
    const fields = form(
      { label: old ? t("Save") : t("Create campaign"), kind: "inline", submit },
      field(t("Name"), "name", { value: old?.name ?? "", required: "" }),
      field(t("Most for one buyer"), LIMIT, { ...limit, placeholder: t("No limit") }),
      !old && !key.shop_id && field(t("Shop"), "shop_id", { placeholder: t("Any") }),
    );
    fill(editor, card(old ? t("Edit campaign") : t("New campaign"), fields));
    if (old) fields.querySelector("input")?.focus();
  };

  /** @type {(campaign: Campaign, notice: import("../lib/dom.js").Notice, redraw: (campaign: Campaign) => void) => import("../lib/dom.js").Child[]} */
  const cells = (campaign, notice, redraw) => {
    const { id, name, shop_id, paused, totals } = campaign;
    const limit = campaign[LIMIT];
    const toggle = async () =>
      redraw({ ...campaign, ...(await patch(`/admin/campaigns/${id}`, { paused: !paused })) });
    return [
      h("span", {}, h("bdi", {}, name), " ", paused && badge("paused")),
      shop_id && h("bdi", {}, shop_id),
      limit === null ? t("No limit") : count(limit),
      h("a", { href: `#/sales?campaign_id=${id}` }, count(totals.vouchers)),
      t("{left} of {stock}", {
        left: count(totals.stock - totals.taken),
        stock: count(totals.stock),
      }),
      may("catalogue") &&
        h(
          "div",
          { class: "actions" },
          button(t("Edit"), notice, async () => edit(campaign)),
          button(paused ? t("Resume") : t("Pause"), notice, toggle),
        ),
    ];
  };

  const draw = () => {
    const columns = [
      t("Campaign"),
      t("Shop"),
      t("Most for one buyer"),
      t("Vouchers"),
      t("Left"),
      t("Actions"),
    ];
    fill(
      list,
      table({ path: "/admin/campaigns", empty: t("There is no campaign yet."), columns, cells }),
    );
    if (may("catalogue")) edit();
  };
  draw();
  return [h("h1", {}, t("Campaigns")), editor, list];
}
