// Signing in, and which page is shown.

import { call } from "./api.js";
import { createPage } from "./create.js";
import { button, field, fill, form, h, Notice } from "./dom.js";
import { health } from "./health.js";
import { ordersPage } from "./orders.js";
import { repairsPage } from "./repairs.js";
import { salePage } from "./sale.js";
import { salesPage } from "./sales.js";

const SESSION = "/console/session";
const TABS = ["Sales", "Orders", "Repairs"];

/** @type {AbortController | null} */
let session = null;
let page = new AbortController();

const brand = () =>
  h("strong", { class: "brand" }, h("img", { src: "/console/icon.svg", alt: "" }), "seckill");

/** @type {(path: string, query: URLSearchParams) => HTMLElement[]} */
function pageFor(path, query) {
  const sale = /^sales\/(\d+)$/.exec(path);
  if (sale) return salePage(sale[1], page.signal);
  if (path === "sales/new") return createPage();
  if (path === "orders") return ordersPage(query);
  if (path === "repairs") return repairsPage();
  return salesPage();
}

/** @param {HTMLElement} main */
function route(main) {
  page.abort();
  page = new AbortController();
  const [path, query] = (location.hash.slice(2) || "sales").split("?");
  for (const tab of document.querySelectorAll("nav a")) {
    const isCurrent = path.startsWith(String(tab.textContent).toLowerCase());
    tab.setAttribute("aria-current", isCurrent ? "page" : "false");
    if (isCurrent) document.title = `${tab.textContent} · seckill`;
  }
  fill(main, ...pageFor(path, new URLSearchParams(query)));
  main.focus({ preventScroll: true });
}

/** @param {{ name: string }} key */
function showConsole({ name }) {
  session = new AbortController();
  const [main, notice] = [h("main", { tabindex: "-1" }), new Notice()];
  const tabs = TABS.map((tab) => h("a", { href: `#/${tab.toLowerCase()}` }, tab));
  const leave = () => call(SESSION, { method: "DELETE" }).then(showSignIn);
  const signOut = button("Sign out", notice, leave, "quiet");
  signOut.title = `Signed in with the key ${name}`;
  const nav = h("nav", {}, ...tabs, h("a", { href: "/docs/" }, "API"));
  const bar = h("div", { class: "bar" }, brand(), nav, signOut);
  fill(document.body, h("header", {}, bar, health(session.signal), notice.element), main);
  addEventListener("hashchange", () => route(main), { signal: session.signal });
  route(main);
}

function showSignIn() {
  session?.abort();
  session = null;
  page.abort();
  const hint = "SECKILL_ADMIN_KEY, or another key with the scope admin.";
  const key = { type: "password", required: "", autocomplete: "current-password" };
  const signIn = form(
    {
      label: "Sign in",
      submit: async (value) =>
        showConsole(await call(SESSION, { method: "POST", body: { key: value("key") } })),
    },
    field("Admin key", "key", key, hint),
  );
  document.title = "Sign in · seckill";
  const box = h("section", { class: "card" }, h("h1", {}, brand()), signIn);
  fill(document.body, h("main", { class: "narrow" }, box));
  signIn.querySelector("input")?.focus();
}

addEventListener("signedout", () => session && showSignIn());
call(SESSION).then(showConsole, showSignIn);
