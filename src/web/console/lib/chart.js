// Line charts of the last two minutes. The plot stretches, and its labels are ordinary text.

import { fill, h } from "./dom.js";
import { count } from "./format.js";
import { t } from "./language.js";

export const SECONDS = 120;

/** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/**
 * The least round number that is high enough, and whose half is round too.
 * @type {(highest: number) => number}
 */
function ceiling(highest) {
  const scale = 10 ** Math.floor(Math.log10(Math.max(highest, 10)));
  return scale * ([1, 1.6, 2, 3, 4, 6, 8].find((step) => step * scale >= highest) ?? 10);
}

/**
 * @param {string} title
 * @param {Record<string, string>} labels One for each line, by its class.
 */
export function chart(title, labels) {
  const [tones, names] = [Object.keys(labels), Object.values(labels)];
  const plot = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" });
  const scale = h("div", { class: "scale", "aria-hidden": "true" });
  const keys = names.map((name, n) => h("span", { class: `key ${tones[n]}` }, name));
  const times = [t("2 min ago"), t("1 min ago"), t("now")].map((time) => h("span", {}, time));
  const element = h(
    "section",
    { class: "card" },
    h("div", { class: "row" }, h("h2", {}, title), ...keys),
    h("div", { class: "chart" }, scale, plot, h("div", { class: "times" }, ...times)),
  );

  /** @param {number[][]} lines A value for each second, oldest first. */
  const draw = (lines) => {
    const top = ceiling(Math.max(...lines.flat()));
    fill(scale, ...[top, top / 2, 0].map((value) => h("span", {}, count(value))));
    fill(plot, shape("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }));
    lines.forEach((values, n) => {
      const points = values.map((y, x) => `${(100 * x) / (SECONDS - 1)},${100 - (100 * y) / top}`);
      const tone = tones[n];
      plot.append(
        shape("polygon", { class: tone, points: `0,100 ${points.join(" ")} 100,100` }),
        shape("polyline", { class: tone, points: points.join(" ") }),
      );
    });
    const summary = lines.map((values, n) =>
      t("{name}: now {now}, at most {most}", {
        name: names[n],
        now: values[SECONDS - 1],
        most: Math.max(...values),
      }),
    );
    plot.setAttribute("aria-label", summary.join(". "));
  };
  return { element, draw };
}
