import { api, invalid, randomId } from "./api.js";
import { field, form, h } from "./dom.js";
import { readCurrency, readMoney, readTime, readUnits, timeZone } from "./format.js";

/** @param {(name: string) => string} value */
function terms(value) {
  const currency = readCurrency(value("currency"));
  /** @param {string} name */
  const amount = (name) => (value(name) ? readMoney(name, value(name), currency) : null);
  const minutes = value("pay_within_seconds");
  const seconds = minutes ? 60 * readUnits("pay_within_seconds", minutes) : null;
  if (seconds === 0) throw invalid("pay_within_seconds", "must be at least 1");
  return {
    title: value("title"),
    description: value("description"),
    stock: readUnits("stock", value("stock")),
    currency,
    price: amount("price"),
    face_value: amount("face_value"),
    starts_at: readTime("starts_at", value("starts_at")),
    ends_at: readTime("ends_at", value("ends_at")),
    pay_within_seconds: seconds,
  };
}

export function createPage() {
  // Sending the same form again, after an answer was lost, must not make a second voucher.
  let key = randomId();
  const [money, time] = [{ inputmode: "decimal" }, { type: "datetime-local" }];
  const [numeric, required] = [{ inputmode: "numeric" }, { required: "" }];
  const fields = h(
    "div",
    { class: "columns" },
    field("Title", "title", required),
    field("Description", "description", {}, "Optional."),
    field("Stock", "stock", { ...numeric, ...required }, "One for each buyer."),
    field("Currency", "currency", { maxlength: "5" }, "Such as CNY, EUR or JPY."),
    field("Price", "price", { ...money, ...required }, "Such as 79.90. 0 is free."),
    field("Face value", "face_value", money, "Optional. What it is worth."),
    field("Start", "starts_at", time, `In ${timeZone}. Empty means now.`),
    field("End", "ends_at", time, `In ${timeZone}. Empty means never.`),
    field(
      "Minutes to pay",
      "pay_within_seconds",
      { ...numeric, value: "15" },
      "Empty means no limit.",
    ),
  );
  fields.addEventListener("input", () => {
    key = randomId();
  });
  /** @param {(name: string) => string} value */
  const submit = async (value) => {
    const request = { method: "POST", body: terms(value), headers: { "Idempotency-Key": key } };
    location.hash = `#/sales/${(await api("/admin/vouchers", request)).id}`;
  };
  return [
    h("h1", {}, "New voucher"),
    h("section", { class: "card" }, form({ label: "Create voucher", submit }, fields)),
  ];
}
