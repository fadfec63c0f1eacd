// What the scenarios share: the voucher, a buyer's request, and the rules that fail a run.

import { fail, sleep } from "k6";
import crypto from "k6/crypto";
import encoding from "k6/encoding";
import http from "k6/http";
import { Counter, Trend } from "k6/metrics";

/**
 * @typedef {{ voucher: string, stock: number, instances: string[] }} Sale
 * @typedef {Record<string, string[]>} Thresholds
 */

/** @type {(name: string, fallback: number) => number} */
export function setting(name, fallback) {
  const value = Number(__ENV[name] ?? fallback);
  if (!Number.isInteger(value) || value < 1) fail(`${name} must be a positive whole number`);
  return value;
}

export const API = `${__ENV.SECKILL_URL}/api/v1`;
export const OPERATOR = { headers: { Authorization: `Bearer ${__ENV.SECKILL_ADMIN_KEY}` } };
const PRICE = 100;
const INSTANCES = setting("INSTANCES", 2);

const outcomes = {
  won: new Counter("won"),
  already_held: new Counter("already_held"),
  sold_out: new Counter("sold_out"),
  campaign_limit: new Counter("campaign_limit"),
  not_eligible: new Counter("not_eligible"),
  rate_limited: new Counter("rate_limited"),
  server_errors: new Counter("server_errors"),
  unexpected: new Counter("unexpected"),
};
const served = new Counter("served");
const winnerLatency = new Trend("winner_latency", true);
const loserLatency = new Trend("loser_latency", true);
const stored = new Counter("stored");
const oversold = new Counter("oversold");
const duplicates = new Counter("duplicates");
const failedAudits = new Counter("failed_audits");

http.setResponseCallback(http.expectedStatuses({ min: 200, max: 202 }, 403, 409, 429));

/**
 * A run passes if exactly `orders` are won and stored.
 * @type {(scenario: object, orders: number, more?: Thresholds) => object}
 */
export function optionsFor(scenario, orders, more = {}) {
  /** @type {Thresholds} */
  const thresholds = {
    won: [`count==${orders}`],
    stored: [`count==${orders}`],
    oversold: ["count==0"],
    duplicates: ["count==0"],
    server_errors: ["count==0"],
    unexpected: ["count==0"],
    failed_audits: ["count==0"],
    ...more,
  };
  for (let n = 1; n <= INSTANCES; n++) thresholds[`served{instance:${n}}`] = ["count>0"];
  return {
    scenarios: { scenario },
    thresholds,
    summaryTrendStats: ["med", "p(95)", "p(99)", "max"],
  };
}

/** @type {(what: string, body: object) => string} */
export function create(what, body) {
  const created = http.post(`${API}/admin/${what}`, JSON.stringify(body), OPERATOR);
  if (created.status !== 201) fail(`could not create it: ${created.status} ${created.body}`);
  return created.json("id");
}

/** @type {(stock: number, rules?: object) => Sale} */
export function openSale(stock, rules = {}) {
  const terms = {
    title: "Load test",
    stock,
    price: PRICE,
    currency: "CNY",
    pay_within_seconds: null,
    ...rules,
  };
  const voucher = create("vouchers", terms);

  // Thresholds need their tags before the run, so instances go by number rather than name.
  const names = new Set();
  for (let tries = 0; tries < INSTANCES * 20 && names.size < INSTANCES; tries++) {
    names.add(http.get(`${__ENV.SECKILL_URL}/readyz`).headers["Seckill-Instance"]);
  }
  return { voucher, stock, instances: [...names].sort() };
}

/** @type {(user: string, more: object) => string} */
export function tokenFor(user, more) {
  const claims = {
    ...more,
    [__ENV.SECKILL_JWT_USER_CLAIM ?? "sub"]: user,
    exp: Math.floor(Date.now() / 1000) + 3600,
  };
  const signed = [{ alg: "HS256", typ: "JWT" }, claims]
    .map((part) => encoding.b64encode(JSON.stringify(part), "rawurl"))
    .join(".");
  return `${signed}.${crypto.hmac("sha256", __ENV.SECKILL_JWT_SECRET, signed, "base64rawurl")}`;
}

/** @type {(response: { status: number, body: string }) => keyof typeof outcomes} */
function outcomeOf({ status, body }) {
  if (status === 201 || status === 202) return "won";
  if (status === 200) return "already_held";
  if (status === 409 && body.includes('"sold_out"')) return "sold_out";
  if (status === 409 && body.includes('"campaign_limit"')) return "campaign_limit";
  if (status === 403 && body.includes('"not_eligible"')) return "not_eligible";
  if (status === 429) return "rate_limited";
  return status >= 500 ? "server_errors" : "unexpected";
}

/** @type {(sale: Sale, user: string, quantity?: number, claims?: object) => void} */
export function buy(sale, user, quantity = 1, claims = {}) {
  const params = { headers: { Authorization: `Bearer ${tokenFor(user, claims)}` } };
  const wish = JSON.stringify({ quantity, expected_price: PRICE });
  const response = http.post(`${API}/vouchers/${sale.voucher}/orders`, wish, params);
  const outcome = outcomeOf(response);
  outcomes[outcome].add(1);
  const instance = sale.instances.indexOf(response.headers["Seckill-Instance"]) + 1;
  served.add(1, { instance: String(instance) });

  if (outcome === "sold_out") loserLatency.add(response.timings.duration);
  if (outcome !== "won") return;
  winnerLatency.add(response.timings.duration);

  // An id that JavaScript had rounded would lead nowhere.
  const id = String(response.json("id"));
  if (!response.headers.Location.endsWith(`/${id}`)) outcomes.unexpected.add(1);
}

/**
 * Counts what reached Postgres.
 * @type {(sale: Sale) => void}
 */
export function closeSale(sale) {
  const read = () => http.get(`${API}/admin/vouchers/${sale.voucher}/audit`, OPERATOR).json();
  let audit = read();
  for (let tries = 0; tries < 100 && audit.queued > 0; tries++) {
    sleep(0.2);
    audit = read();
  }
  stored.add(audit.live_orders);
  oversold.add(Math.max(audit.live_units - sale.stock, 0));
  duplicates.add(audit.live_orders - audit.buyers);
  failedAudits.add(audit.ok ? 0 : 1);
}
