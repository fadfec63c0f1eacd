// A line: everyone enters before the start, and then asks for their place.

import { sleep } from "k6";
import execution from "k6/execution";
import http from "k6/http";
import { Counter } from "k6/metrics";
import { API, closeSale, OPERATOR, openSale, setting, tokenFor } from "./sale.js";

/** @typedef {import("./sale.js").Sale} Sale */

const USERS = setting("USERS", 10000);
const STOCK = Math.min(setting("STOCK", 500), USERS);
const vus = Math.min(setting("VUS", 200), USERS);
const [entered, served, waiting] = ["entered", "served_entries", "waiting"].map(
  (name) => new Counter(name),
);

export const options = {
  scenarios: { line: { executor: "shared-iterations", vus, iterations: USERS, maxDuration: "5m" } },
  teardownTimeout: "5m",
  thresholds: {
    entered: [`count==${USERS}`],
    stored: [`count==${STOCK}`],
    served_entries: [`count==${STOCK}`],
    waiting: [`count==${USERS - STOCK}`],
    oversold: ["count==0"],
    failed_audits: ["count==0"],
  },
};

export const setup = () => openSale(STOCK, { line: {}, starts_at: "2999-01-01T00:00:00Z" });

/** @type {(method: string, sale: Sale, user: number) => [string, string, null, object]} */
const request = (method, sale, user) => [
  method,
  `${API}/vouchers/${sale.voucher}/entries/mine`,
  null,
  { headers: { Authorization: `Bearer ${tokenFor(`user-${user}`, {})}` } },
];

/** @param {Sale} sale */
export default function (sale) {
  const [answer] = http.batch([request("PUT", sale, execution.scenario.iterationInTest)]);
  entered.add(answer.status === 201 ? 1 : 0);
}

/** @param {Sale} sale */
export function teardown(sale) {
  const start = JSON.stringify({ starts_at: "2020-01-01T00:00:00Z" });
  http.batch([["PATCH", `${API}/admin/vouchers/${sale.voucher}`, start, OPERATOR]]);
  const progress = () => http.get(`${API}/vouchers/${sale.voucher}/draw`).json("served_through");
  for (let tries = 0; tries < 300 && progress() < STOCK; tries++) sleep(0.2);

  const looks = Array.from({ length: USERS }, (_, user) => request("GET", sale, user));
  for (const answer of http.batch(looks)) {
    const { status, rank, ahead } = answer.json();
    served.add(status === "served" && rank <= STOCK ? 1 : 0);
    waiting.add(status === "waiting" && ahead === rank - STOCK - 1 ? 1 : 0);
  }
  closeSale(sale);
}
