// New users arrive at a fixed rate, however slow the answers. The stock lasts half of the run.

import execution from "k6/execution";
import { buy, closeSale, openSale, optionsFor, setting } from "./sale.js";

const RATE = setting("RATE", 500);
const DURATION = setting("DURATION", 20);
const STOCK = Math.ceil((RATE * DURATION) / 2);

export const options = optionsFor(
  {
    executor: "constant-arrival-rate",
    rate: RATE,
    duration: `${DURATION}s`,
    preAllocatedVUs: setting("VUS", 200),
  },
  STOCK,
  { dropped_iterations: [`count<=${Math.floor((RATE * DURATION) / 100)}`] },
);

export const setup = () => openSale(STOCK);
export const teardown = closeSale;

/** @param {import("./sale.js").Sale} sale */
export default function (sale) {
  buy(sale, `user-${execution.scenario.iterationInTest}`);
}
