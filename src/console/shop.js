// The demo shop of `seckill dev`: what a shop's own page does with the API.

import { api, call, Problem, poll, randomId } from "./api.js";
import { badge, button, card, fill, h, Notice, write } from "./dom.js";
import { count, moment, money } from "./format.js";

/** @typedef {import("./api.js").Voucher} Voucher */

const user = sessionStorage.getItem("user") ?? `shopper-${randomId().slice(0, 4)}`;
sessionStorage.setItem("user", user);

/** @type {(ms: number) => string} */
function clock(ms) {
  const seconds = Math.ceil(ms / 1000);
  const days = Math.floor(seconds / 86_400);
  return (days ? `${days} d ` : "") + new Date(seconds * 1000).toISOString().slice(11, 19);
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
  if (now < start) return ["Starts in", clock(start - now)];
  if (end === null) return ["Open for", clock(now - start)];
  return now < end ? ["Ends in", clock(end - now)] : ["Ended", clock(0)];
}

/** @type {(order: import("./api.js").Order) => import("./dom.js").Child[]} */
const receipt = ({ id, status, pay_by, redemption_code }) => [
  h("p", {}, "Your order ", h("code", {}, id), " ", badge(status)),
  status === "unpaid" && pay_by && h("small", {}, `Pay by ${moment(pay_by)}.`),
  status === "paid" && h("p", {}, "Show at the till: ", h("code", {}, redemption_code)),
];

/** @type {(voucher: Voucher, token: string, now: () => number) => HTMLElement[]} */
function offer(voucher, token, now) {
  const [notice, outage, crowdNotice] = [new Notice(), new Notice(), new Notice()];
  const [label, time] = [h("span"), h("strong", { role: "timer" })];
  const [left, gauge, mine] = [h("p"), h("progress", { "aria-label": "Units left" }), h("div")];
  const [orders, headers] = [
    `/vouchers/${voucher.id}/orders`,
    { Authorization: `Bearer ${token}` },
  ];
  const { price } = voucher;
  let orderId = "mine";

  const buy = async () => {
    const order = await api(orders, { method: "POST", headers, body: { expected_price: price } });
    orderId = order.id;
    fill(mine, ...receipt(order));
  };
  const refresh = async () => {
    Object.assign(voucher, await api(`/vouchers/${voucher.id}`));
    fill(
      left,
      badge(voucher.state),
      ` ${count(voucher.remaining)} of ${count(voucher.stock)} left`,
    );
    [gauge.max, gauge.value] = [voucher.stock || 1, voucher.remaining];
    try {
      fill(mine, ...receipt(await api(`${orders}/${orderId}`, { headers })));
    } catch (error) {
      if (!(error instanceof Problem && error.code === "order_not_found")) throw error;
    }
  };
  const sendCrowd = async () => {
    crowdNotice.say("The crowd is on its way…");
    const request = { method: "POST", body: { voucher: voucher.id }, seconds: 300 };
    const { buyers, won } = await call("/demo/crowd", request);
    return `${count(buyers)} buyers came, and ${count(won)} won.`;
  };
  poll(new AbortController().signal, 1000, () => outage.report(refresh));
  setInterval(() => {
    const [words, digits] = countdown(voucher, now());
    write(label, words);
    write(time, digits);
  }, 50);

  const worth = voucher.face_value ? h("s", {}, money(voucher.face_value, voucher.currency)) : null;
  const watch = { class: "button", href: `/console#/sales/${voucher.id}`, target: "_blank" };
  return [
    h(
      "section",
      { class: "card offer" },
      h("h1", {}, h("bdi", {}, voucher.title)),
      voucher.description && h("p", {}, voucher.description),
      h("p", { class: "price" }, money(voucher.price, voucher.currency), " ", worth),
      h("div", { class: "figure" }, label, time),
      gauge,
      left,
      button("Buy now", notice, buy, "primary"),
      notice.element,
      outage.element,
      mine,
    ),
    card(
      "Behind the counter",
      h(
        "div",
        { class: "actions" },
        button("Send a crowd", crowdNotice, sendCrowd),
        h("a", watch, "Watch the console"),
      ),
      crowdNotice.element,
      h("small", {}, `You are ${user}. This page shows the newest voucher.`),
    ),
  ];
}

const trouble = new Notice();
const main = h("main", { class: "narrow" }, trouble.element);
fill(document.body, main);
trouble.report(async () => {
  const [newest, token, now] = await Promise.all([
    api("/vouchers?limit=1"),
    call("/demo/login", { method: "POST", body: { user } }),
    serversClock(),
  ]);
  if (!newest.data.length) return "Nothing is on sale. Create a voucher in the console.";
  fill(main, ...offer(newest.data[0], token, now));
});
