// What waits for a person.

import { post } from "./api.js";
import { button, card, h, Notice, table } from "./dom.js";
import { moment, money } from "./format.js";

/**
 * Buttons that each settle the matter, and then give way to a word on what was done.
 * @param {Notice} notice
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

const endpoints = () =>
  table({
    path: "/admin/webhooks",
    empty: "No endpoint is set up.",
    columns: ["Endpoint", "State", "Actions"],
    /** @type {(endpoint: { id: string, stopped_at: string | null, waits_until: string | null }, notice: Notice) => import("./dom.js").Child[]} */
    cells: ({ id, stopped_at, waits_until }, notice) => {
      const name = h("bdi", {}, id);
      const since = stopped_at ?? waits_until;
      if (!since) return [name, "Sending", ""];
      const path = `/admin/webhooks/${encodeURIComponent(id)}/resume`;
      return [
        name,
        h("span", {}, stopped_at ? "Answered 410 at " : "Asked to wait until ", moment(since)),
        remedies(notice, { label: "Resume", path, done: "Resumed" }),
      ];
    },
  });

/** @type {Record<string, string>} */
const REPAIRS = {
  ended_order: "Ended again; its code is void",
  restored_order: "Restored, with no deadline",
  unpaid_order: "May have been paid, so it has no deadline",
  restored_voucher: "Voucher restored, and paused",
};
const DEADLINES =
  "Have the last payments been reported again? An order that is still unpaid gets a deadline.";

function rollback() {
  const notice = new Notice();
  const all = h("div", { hidden: "" });
  all.append(
    remedies(notice, {
      label: "Resolve all",
      path: "/admin/repairs/resolve",
      done: "All resolved",
      question: DEADLINES,
    }),
  );
  const list = table({
    path: "/admin/repairs",
    empty: "Nothing has had to be put right.",
    columns: ["When", "What", "Voucher", "Order", "Actions"],
    /** @type {(repair: { id: string } & Record<string, string>, notice: Notice) => import("./dom.js").Child[]} */
    cells: ({ id, made_at, kind, voucher_id, order_id, order_status }, notice) => {
      all.hidden = false;
      const isUnpaid = order_status === "unpaid";
      return [
        moment(made_at),
        REPAIRS[kind] ?? kind,
        voucher_id,
        order_id ? h("span", {}, h("code", {}, order_id), `, ${order_status}`) : "",
        remedies(notice, {
          label: isUnpaid ? "Give a deadline" : "Resolve",
          path: `/admin/repairs/${id}/resolve`,
          done: "Resolved",
          question: isUnpaid ? DEADLINES : undefined,
        }),
      ];
    },
  });
  return h("div", { class: "stack" }, notice.element, all, list);
}

export const repairsPage = () => [
  h("h1", {}, "Repairs"),
  card("Parked messages", parked()),
  card("Failed webhooks", webhooks()),
  card("Webhook endpoints", endpoints()),
  card("Refunds due", refunds()),
  card("After a rollback of Postgres", rollback()),
];
