// The opening rush: many more users than units, each clicking once, as fast as k6 can go.

import execution from "k6/execution";
import { buy, closeSale, openSale, optionsFor, setting } from "./sale.js";

const USERS = setting("USERS", 20000);
const STOCK = setting("STOCK", 1000);
const vus = Math.min(setting("VUS", 200), USERS);

export const options = optionsFor(
  { executor: "shared-iterations", vus, iterations: USERS, maxDuration: "5m" },
  Math.min(STOCK, USERS),
  { sold_out: [`count==${Math.max(USERS - STOCK, 0)}`] },
);

export const setup = () => openSale(STOCK);
export const teardown = closeSale;

/** @param {import("./sale.js").Sale} sale */
export default function (sale) {
  buy(sale, `user-${execution.scenario.iterationInTest}`);
}
