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

export const otherLanguage =
  language === "en" ? { code: "zh", name: "中文" } : { code: "en", name: "English" };

export function switchLanguage() {
  localStorage.setItem("language", otherLanguage.code);
  location.reload();
}
