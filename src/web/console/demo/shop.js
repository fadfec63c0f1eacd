// The demo shop of `seckill dev`: what a shop's own page does with the API.

import { api, call, ignoring, poll, randomId } from "../lib/api.js";
import { badge, button, card, choice, fill, h, languageSwitch, Notice, write } from "../lib/dom.js";
import { count, moment, money } from "../lib/format.js";
import { t } from "../lib/language.js";
import { contestCard } from "./contest.js";

/**
 * @typedef {import("../lib/api.js").Voucher} Voucher
 * @typedef {import("../lib/api.js").Order} Order
 * @typedef {{ status: string, receipt: string, rank: number | null, ahead: number | null }} Entry
 * @typedef {(path: string, options?: import("../lib/api.js").Options) => Promise<any>} Ask
 * @typedef {import("../lib/dom.js").Child} Child
 */

const user = sessionStorage.getItem("user") ?? `shopper-${randomId().slice(0, 4)}`;
sessionStorage.setItem("user", user);

/** @type {(ms: number) => string} */
function clock(ms) {
  const seconds = Math.ceil(ms / 1000);
  const [days, time] = [
    Math.floor(seconds / 86_400),
    new Date(seconds * 1000).toISOString().slice(11, 19),
  ];
  return days ? t("{days} d {time}", { days, time }) : time;
}

/**
 * The device's clock may be wrong or may jump, so only its steady timer is used.
 * @returns {Promise<() => number>}
 */
async function serversClock() {
  const asked = performance.now();
  const { now } = await api("/time");
  const offset = Date.parse(now) - (asked + performance.now()) / 2;
  return () => performance.now() + offset;
}

/** @type {(voucher: Voucher, now: number) => [label: string, time: string]} */
function countdown({ starts_at, ends_at }, now) {
  const [start, end] = [Date.parse(starts_at), ends_at ? Date.parse(ends_at) : null];
  if (now < start) return [t("Starts in"), clock(start - now)];
  if (end === null) return [t("Open for"), clock(now - start)];
  return now < end ? [t("Ends in"), clock(end - now)] : [t("Ended"), clock(0)];
}

/** @type {(order: Order, notice: Notice) => Child[]} */
function receipt({ id, status, total, currency, pay_by, redemption_code: code }, notice) {
  const pay = async () => {
    await call("/demo/pay", { method: "POST", body: { order: id, amount: total } });
  };
  const parts = [h("p", {}, `${t("Your order")} `, h("code", {}, id), " ", badge(status))];
  if (status === "unpaid") {
    const deadline = pay_by && h("small", {}, `${t("Pay by")} ${moment(pay_by)}`);
    return [
      ...parts,
      button(t("Pay {total}", { total: money(total, currency) }), notice, pay, "primary"),
      deadline,
    ];
  }
  if (status !== "paid" || !code) return parts;
  const picture = h("img", {
    class: "qr",
    src: `/demo/qr/${code}`,
    alt: t("The code as a QR code"),
  });
  return [
    ...parts,
    picture,
    h("p", {}, `${t("Show at the till:")} `, h("code", { id: "code" }, code)),
  ];
}

/** @type {(entry: Entry, leave: HTMLElement) => Child[]} */
function place({ status, receipt, rank, ahead }, leave) {
  const words =
    typeof rank !== "number"
      ? t("You are in the line. The draw is at the start, so being early gains nothing.")
      : t("You are number {rank}. Ahead of you: {ahead}.", {
          rank: count(rank),
          ahead: count(ahead ?? 0),
        });
  return [
    h("p", {}, status === "waiting" ? words : badge(status)),
    h("small", {}, `${t("Your receipt")} `, h("code", {}, receipt)),
    status === "waiting" && leave,
  ];
}

/**
 * Buying or entering, and what has come of it.
 * @type {(voucher: Voucher, ask: Ask) => { elements: Child[], refresh: () => Promise<void> }}
 */
function counter(voucher, ask) {
  const [notice, mine] = [new Notice(), h("div", { class: "stack" })];
  // The price that was shown, which is the one to hold the shop to.
  const { price, max_quantity, line } = voucher;
  /** @type {[string, string][]} */
  const numbers = Array.from({ length: Math.min(max_quantity, 20) }, (_, n) => [
    `${n + 1}`,
    `${n + 1}`,
  ]);
  const quantity = choice(t("Units"), "quantity", numbers);
  let [orderId, shown] = ["mine", ""];

  const refresh = async () => {
    const entry = line && (await ask("/entries/mine").catch(ignoring("entry_not_found")));
    const order = await ask(`/orders/${entry?.order_id ?? orderId}`).catch(
      ignoring("order_not_found"),
    );
    // Drawing the same again would take a button from under the finger.
    if (shown === JSON.stringify([entry, order])) return;
    shown = JSON.stringify([entry, order]);
    orderId = order?.id ?? orderId;
    const isWaiting = entry?.status === "waiting";
    const holds = isWaiting || ["queued", "unpaid", "paid", "redeemed"].includes(order?.status);
    [take.hidden, quantity.hidden] = [holds, holds || max_quantity === 1];
    const leave = button(t("Leave the line"), notice, () =>
      ask("/entries/mine", { method: "DELETE" }).then(refresh),
    );
    fill(
      mine,
      ...(order && !isWaiting ? receipt(order, notice) : entry ? place(entry, leave) : []),
    );
  };
  const buy = async () => {
    const body = {
      expected_price: price,
      quantity: Number(quantity.querySelector("select")?.value),
    };
    if (line) await ask("/entries/mine", { method: "PUT", body });
    else orderId = (await ask("/orders", { method: "POST", body })).id;
    await refresh();
  };
  /** @type {HTMLElement} */
  const take = button(line ? t("Enter the line") : t("Buy now"), notice, buy, "primary");
  quantity.hidden = max_quantity === 1;
  return { elements: [quantity, take, notice.element, mine], refresh };
}

/** @type {(voucher: Voucher, token: string, now: () => number) => HTMLElement} */
function offer(voucher, token, now) {
  const [outage, label, time] = [new Notice(), h("span"), h("strong", { role: "timer" })];
  const [left, gauge] = [h("p"), h("progress", { "aria-label": t("Units left") })];
  const headers = { Authorization: `Bearer ${token}` };
  const mine = counter(voucher, (path, options) =>
    api(`/vouchers/${voucher.id}${path}`, { ...options, headers }),
  );

  const refresh = async () => {
    Object.assign(voucher, await api(`/vouchers/${voucher.id}`));
    const units = { left: count(voucher.remaining), stock: count(voucher.stock) };
    fill(left, badge(voucher.state), ` ${t("{left} of {stock} left", units)}`);
    [gauge.max, gauge.value] = [voucher.stock || 1, voucher.remaining];
    await mine.refresh();
  };
  poll(new AbortController().signal, 1000, () => outage.report(refresh));
  setInterval(() => {
    const [words, digits] = countdown(voucher, now());
    write(label, words);
    write(time, digits);
  }, 50);

  const worth = voucher.face_value ? h("s", {}, money(voucher.face_value, voucher.currency)) : null;
  return h(
    "section",
    { class: "card offer" },
    voucher.image_url &&
      h("img", { src: voucher.image_url, alt: "", referrerpolicy: "no-referrer" }),
    h("h1", {}, h("bdi", {}, voucher.title)),
    voucher.description && h("p", {}, voucher.description),
    h("p", { class: "price" }, money(voucher.price, voucher.currency), " ", worth),
    h("div", { class: "figure" }, label, time),
    gauge,
    left,
    ...mine.elements,
    outage.element,
  );
}

/** @param {Voucher} voucher */
function behindTheCounter({ id, line }) {
  const notice = new Notice();
  const sendCrowd = async () => {
    notice.say(t("The crowd is on its way…"));
    const { buyers, won } = await call("/demo/crowd", {
      method: "POST",
      body: { voucher: id },
      seconds: 300,
    });
    return t("{buyers} buyers came, and {won} won.", { buyers: count(buyers), won: count(won) });
  };
  const watch = { class: "button", href: `/console#/sales/${id}`, target: "_blank" };
  return card(
    t("Behind the counter"),
    h(
      "div",
      { class: "actions" },
      !line && button(t("Send a crowd"), notice, sendCrowd),
      h("a", watch, t("Watch the console")),
    ),
    notice.element,
    h("small", {}, t("You are {user}.", { user })),
  );
}

/** @type {(vouchers: Voucher[], shown: Voucher) => HTMLElement} */
function shelf(vouchers, shown) {
  const element = choice(
    t("Voucher"),
    "voucher",
    vouchers.map(({ id, title }) => [id, title]),
    shown.id,
  );
  element.addEventListener("change", () => {
    location.search = `voucher=${element.querySelector("select")?.value}`;
  });
  return element;
}

document.title = t("Demo shop");
const trouble = new Notice();
const top = h(
  "div",
  { class: "row" },
  h("strong", { class: "brand" }, t("Demo shop")),
  languageSwitch(),
);
const main = h("main", { class: "narrow shop" }, top, trouble.element);
fill(document.body, main);
trouble.report(async () => {
  const wanted = new URLSearchParams(location.search).get("voucher");
  const [{ data: vouchers }, token, now] = await Promise.all([
    api("/vouchers?limit=50"),
    call("/demo/login", { method: "POST", body: { user } }),
    serversClock(),
  ]);
  const voucher = wanted ? await api(`/vouchers/${encodeURIComponent(wanted)}`) : vouchers[0];
  if (!voucher) return t("Nothing is on sale. Create a voucher in the console.");
  const others = vouchers.length > 1 && shelf(vouchers, voucher);
  fill(main, top, others, offer(voucher, token, now), behindTheCounter(voucher), contestCard());
});
