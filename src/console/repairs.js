// What waits for a person.

import { post } from "./api.js";
import { button, card, h, table } from "./dom.js";
import { moment, money } from "./format.js";

/**
 * Buttons that each settle the matter, and then give way to a word on what was done.
 * @param {import("./dom.js").Notice} notice
 * @param {{ label: string, path: string, done: string, question?: string }[]} choices
 */
function remedies(notice, ...choices) {
  const cell = h("div", { class: "actions", tabindex: "-1" });
  for (const { label, path, done, question } of choices) {
    const act = async () => {
      if (question && !confirm(question)) return;
      await post(path);
      cell.replaceChildren(done);
      cell.focus();
    };
    cell.append(button(label, notice, act));
  }
  return cell;
}

/** @typedef {import("./dom.js").Notice} Notice */

const parked = () =>
  table({
    path: "/admin/parked",
    empty: "No message is parked.",
    columns: ["Parked", "Why", "Message", "Actions"],
    /** @type {(message: { id: string, parked_at: string, reason: string, body: string }, notice: Notice) => import("./dom.js").Child[]} */
    cells: ({ id, parked_at, reason, body }, notice) => [
      moment(parked_at),
      reason,
      h("details", {}, h("summary", {}, "Show"), h("code", {}, body)),
      remedies(
        notice,
        { label: "Replay", path: `/admin/parked/${id}/replay`, done: "Queued again" },
        {
          label: "Discard",
          path: `/admin/parked/${id}/discard`,
          done: "Discarded",
          question: "Discard this message for good? Any order in it is lost.",
        },
      ),
    ],
  });

const webhooks = () =>
  table({
    path: "/admin/deliveries",
    query: { status: "failed" },
    empty: "No webhook has failed.",
    columns: ["Given up", "Endpoint", "Event", "Last error", "Actions"],
    /** @type {(delivery: { id: string } & Record<string, string>, notice: Notice) => import("./dom.js").Child[]} */
    cells: ({ id, updated_at, endpoint, event_type, event_id, last_error }, notice) => [
      moment(updated_at),
      endpoint,
      `${event_type} (${event_id})`,
      last_error,
      remedies(notice, {
        label: "Send again",
        path: `/admin/deliveries/${id}/retry`,
        done: "Sending",
      }),
    ],
  });

const refunds = () =>
  table({
    path: "/admin/payments",
    query: { status: "refund_due" },
    empty: "No refund is due.",
    columns: ["Payment", "Order", "Amount", "Why", "Actions"],
    /** @type {(payment: { id: string, order_id: string, amount: number, currency: string | null, reason: string }, notice: Notice) => import("./dom.js").Child[]} */
    cells: ({ id, order_id, amount, currency, reason }, notice) => [
      h("bdi", {}, id),
      h("code", {}, order_id),
      currency ? money(amount, currency) : `${amount} minor units`,
      reason.replace("_", " "),
      remedies(notice, {
        label: "Mark refunded",
        path: `/admin/payments/${encodeURIComponent(id)}/refund`,
        done: "Refunded",
        question: "Have you given the money back? seckill does not move it.",
      }),
    ],
  });

export const repairsPage = () => [
  h("h1", {}, "Repairs"),
  card("Parked messages", parked()),
  card("Failed webhooks", webhooks()),
  card("Refunds due", refunds()),
];
