// Numbers, money and times, as the operator reads and types them.

import { invalid } from "./api.js";

/** @type {(number: number) => string} */
export const count = (number) => number.toLocaleString();

/** @type {(text: string) => string} */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const timeZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** @type {(time: string) => string} */
export const moment = (time) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/**
 * By ISO 4217. A browser knows only how many decimals people write, which for some currencies is fewer.
 * @type {(currency: string) => number}
 */
function decimalsOf(currency) {
  if (/BIF|CLP|DJF|GNF|ISK|JPY|KMF|KRW|PYG|RWF|UGX|UYI|VND|VUV|XAF|XOF|XPF/.test(currency))
    return 0;
  if (/BHD|IQD|JOD|KWD|LYD|OMR|TND/.test(currency)) return 3;
  return /CLF|UYW/.test(currency) ? 4 : 2;
}

/** @type {(minorUnits: number, currency: string | null) => string} */
export function money(minorUnits, currency) {
  if (minorUnits === 0) return "Free";
  if (!currency) return "";
  const decimals = decimalsOf(currency);
  const style = { style: "currency", currency, minimumFractionDigits: decimals };
  return (minorUnits / 10 ** decimals).toLocaleString(undefined, style);
}

/**
 * A Chinese keyboard types full-width digits, and a full stop of its own.
 * @type {(text: string) => string}
 */
const plain = (text) => text.normalize("NFKC").replace("。", ".").trim();

/** @type {(field: string, text: string) => number} */
export function readUnits(field, text) {
  if (!/^(\d+|\d{1,3}([,.' ]\d{3})+)$/.test(plain(text))) {
    throw invalid(field, "must be a whole number");
  }
  return Number(plain(text).replace(/\D/g, ""));
}

/** @type {(text: string) => string | null} */
export function readCurrency(text) {
  if (!/^([A-Za-z]{3})?$/.test(plain(text))) {
    throw invalid("currency", "must be three letters, such as CNY");
  }
  return plain(text).toUpperCase() || null;
}

/**
 * Major units to minor ones, by the digits: 19.99 * 100 is not 1999.
 * @type {(field: string, text: string, currency: string | null) => number}
 */
export function readMoney(field, text, currency) {
  if (/^0+([.,]0*)?$/.test(plain(text))) return 0;
  if (!currency) throw invalid("currency", "is required unless the voucher is free");
  const decimals = decimalsOf(currency);
  // A comma before three digits may separate thousands.
  const parts = /^(\d+)(?:\.(\d+)|,(\d{1,2}))?$/.exec(plain(text));
  const fraction = parts?.[2] ?? parts?.[3] ?? "";
  const isExact = fraction.length <= decimals || /^0{1,2}$/.test(fraction);
  if (!parts || !isExact) {
    const example = (1250).toFixed(decimals);
    throw invalid(field, `must be like ${example} in ${currency}, with no thousands separator`);
  }
  return Number(parts[1] + fraction.padEnd(decimals, "0").slice(0, decimals));
}

/**
 * Reads a `datetime-local` value in the browser's time zone.
 * @type {(field: string, text: string) => string | undefined}
 */
export function readTime(field, text) {
  if (!text) return undefined;
  /** @type {(time: number) => boolean} */
  const showsIt = (time) =>
    time - new Date(time).getTimezoneOffset() * 60_000 === Date.parse(`${text}Z`);
  const time = Date.parse(text);
  if (!showsIt(time)) throw invalid(field, `does not exist in ${timeZone}`);
  if (showsIt(time + 3_600_000)) {
    throw invalid(field, `comes twice in ${timeZone}, where the clocks go back then`);
  }
  return new Date(time).toISOString();
}
