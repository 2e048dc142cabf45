// A line chart of the last hour or day.

import { timeText } from "./format.js";
import { Card } from "./parts.js";
import { html, useState } from "./view.js";

/**
 * @import { Period } from "./types.js"
 * @typedef {[name: string, tone: string, value: (period: Period) => number | null]} Line
 * @typedef {{ title: string, periods: Period[], lines: Line[], format: (value: number) => string,
 *   summary: (values: number[]) => number, about: string }} Props
 */

/** Rounds up to a value for the top of the axis, whose half is a round number too. @param {number} value */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return unit * ([2, 4, 6, 8, 10].find((step) => step * unit >= value) ?? 10);
}

/** The legend has each line's `summary`, which `about` describes, or its value under the pointer. @param {Props} props */
function Chart({ title, periods, lines, format, summary, about }) {
  const [pointed, setPointed] = useState(/** @type {number | null} */ (null));
  const last = periods.length - 1;
  const top = ceiling(Math.max(0, ...lines.flatMap(([, , value]) => periods.map((period) => value(period) ?? 0))));
  const paths = lines.map(([, tone, value]) => {
    const [levels, line, dots] = [periods.map(value), /** @type {string[]} */ ([]), /** @type {string[]} */ ([])];
    levels.forEach((level, index) => {
      if (level === null) return;
      const [point, isFirst] = [`${index} ${100 - (100 * level) / top}`, (levels[index - 1] ?? null) === null];
      line.push(`${isFirst ? "M" : "L"}${point}`);
      // A value with no neighbour makes no line, so it is drawn as a dot.
      if (isFirst && (levels[index + 1] ?? null) === null) dots.push(`M${point}h0`);
    });
    return html`<path class=${tone} d=${line.join("")} /><path class="dots ${tone}" d=${dots.join("")} />`;
  });
  const legend = lines.map(([name, tone, value]) => {
    const values = (pointed === null ? periods : [periods[pointed]]).map(value).filter((level) => level !== null);
    return html`<span class=${tone}>${name} <b>${values.length ? format(summary(values)) : "none"}</b></span>`;
  });
  const point = (/** @type {PointerEvent & { currentTarget: Element }} */ { clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    setPointed(Math.min(Math.max(Math.round((last * (clientX - left)) / width), 0), last));
  };
  return html`<${Card}
    title=${title}
    actions=${html`<span class="soft small">${pointed === null ? about : timeText(periods[pointed].start)}</span>`}
  >
    <div class="legend">${legend}</div>
    <div class="chart" aria-hidden="true">
      <div class="levels">${[top, top / 2, 0].map((level) => html`<span>${format(level)}</span>`)}</div>
      <svg
        viewBox="0 0 ${last} 100"
        preserveAspectRatio="none"
        onPointerMove=${point}
        onPointerLeave=${() => setPointed(null)}
      >
        ${[0, 50, 100].map((y) => html`<line x1="0" x2=${last} y1=${y} y2=${y} />`)}
        ${pointed !== null && html`<line x1=${pointed} x2=${pointed} y1="0" y2="100" />`}${paths}
      </svg>
      <div class="times"><span>${timeText(periods[0].start)}</span><span>now</span></div>
    </div>
  <//>`;
}

/** @param {Props} props */
export const chart = (props) => html`<${Chart} ...${props} />`;
