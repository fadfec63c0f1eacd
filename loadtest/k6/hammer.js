// One user hammers every instance, and must end up with one order.

import { buy, closeSale, openSale, optionsFor, setting } from "./sale.js";

const REQUESTS = setting("REQUESTS", 5000);
const vus = Math.min(setting("VUS", 64), REQUESTS);

export const options = optionsFor(
  { executor: "shared-iterations", vus, iterations: REQUESTS, maxDuration: "5m" },
  1,
  { sold_out: ["count==0"] },
);

export const setup = () => openSale(setting("STOCK", 10));
export const teardown = closeSale;

/** @param {import("./sale.js").Sale} sale */
export default function (sale) {
  buy(sale, "hammer");
}
