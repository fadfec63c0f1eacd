// English or Simplified Chinese. A text is known by its English wording, which zh.json translates.

const LANGUAGES = ["en", "zh"];
const wanted = [localStorage.getItem("language") ?? "", ...navigator.languages];

export const language =
  wanted.map((tag) => tag.split("-")[0]).find((code) => LANGUAGES.includes(code)) ?? "en";

/** For numbers and dates. The browser's own, such as en-GB, if it is of this language. */
export const locale = navigator.languages.find((tag) => tag.startsWith(language)) ?? language;

document.documentElement.lang = language === "zh" ? "zh-Hans" : "en";

/** @type {Map<string, string>} */
const translations = new Map(
  language === "zh" ? Object.entries(await (await fetch("/console/zh.json")).json()) : [],
);

/** @typedef {Record<string, string | number>} Values */

/** @type {(text: string, values: Values) => string} */
const filled = (text, values) => text.replace(/\{(\w+)\}/g, (_, name) => String(values[name]));

/**
 * Give it a literal, so that the tests can tell whether that is translated.
 * @type {(english: string, values?: Values) => string}
 */
export const t = (english, values = {}) => filled(translations.get(english) ?? english, values);

/**
 * One of the API's own words, such as a status.
 * @type {(value: string) => string}
 */
export const word = (value) =>
  translations.get(`word:${value}`) ?? value[0].toUpperCase() + value.slice(1).replaceAll("_", " ");

/**
 * The service explains itself in English, so another language goes by the code.
 * @type {(kind: "problem" | "reason", code: string) => string | undefined}
 */
export const translateCode = (kind, code) => translations.get(`${kind}:${code}`);

/** The service's explanations, each as a pattern of its English. The most exact come first. */
const details = [...translations]
  .filter(([key]) => key.startsWith("detail:"))
  .sort(([one], [other]) => other.length - one.length)
  .map(([key, text]) => {
    const parts = key.slice("detail:".length).split("{}");
    const literal = parts.map((part) => part.replace(/[^\w\s]/g, "\\$&"));
    return { pattern: new RegExp(`^${literal.join("(.*?)")}$`, "s"), text };
  });

/**
 * What is wrong with a field, with the limits and values that the service has named.
 * @type {(english: string) => string | undefined}
 */
export function translateDetail(english) {
  const known = details.find(({ pattern }) => pattern.test(english));
  const values = known?.pattern.exec(english) ?? [];
  /** @param {string} value */
  const inner = (value) =>
    translateDetail(value) ?? (value === "yes" ? t("Yes") : value === "no" ? t("No") : value);
  return known?.text.replace(/\{(\d)\}/g, (_, n) => inner(values[n]));
}

export const otherLanguage =
  language === "en" ? { code: "zh", name: "中文" } : { code: "en", name: "English" };

export function switchLanguage() {
  localStorage.setItem("language", otherLanguage.code);
  location.reload();
}
