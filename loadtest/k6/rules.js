// A campaign of three vouchers for gold members. Everyone wants two units of each, and may have four.

import execution from "k6/execution";
import { buy, closeSale, create, openSale, optionsFor, setting } from "./sale.js";

/** @typedef {import("./sale.js").Sale} Sale */

const USERS = setting("USERS", 5000);
const MEMBERS = Math.ceil(USERS / 2);
const vus = Math.min(setting("VUS", 200), USERS);

export const options = optionsFor(
  { executor: "shared-iterations", vus, iterations: 3 * USERS, maxDuration: "5m" },
  2 * MEMBERS,
  { campaign_limit: [`count==${MEMBERS}`], not_eligible: [`count==${3 * (USERS - MEMBERS)}`] },
);

export function setup() {
  const campaign_id = create("campaigns", { name: "Load test", max_units_per_user: 4 });
  const rules = { campaign_id, max_quantity: 2, requires: { tier: ["gold"] } };
  return [1, 2, 3].map(() => openSale(2 * USERS, rules));
}

/** @param {Sale[]} sales */
export function teardown(sales) {
  for (const sale of sales) closeSale(sale);
}

/**
 * A user's three requests come from three VUs, at nearly the same moment.
 * @param {Sale[]} sales
 */
export default function (sales) {
  const click = execution.scenario.iterationInTest;
  const user = Math.floor(click / 3);
  buy(sales[click % 3], `user-${user}`, 2, { tier: user % 2 ? "tin" : "gold" });
}
