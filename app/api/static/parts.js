// Small views that several pages share.

import { h, svg } from "./dom.js";
import * as format from "./format.js";

const STATE_KINDS = { available: "good", failed: "bad", "held back": "warn", loading: "busy" };

export const modelLink = (name) => `#${new URLSearchParams({ model: name })}`;
export const canAnswer = ({ state }) => state === "available" || state === "dormant";
export const badge = (text, kind = "plain") => h(`span.badge.${kind}`, text);
export const stateBadge = (state) => badge(state, STATE_KINDS[state]);
export const labelChips = ({ labels }) => labels.map((label) => h("span.chip", label));

export function notice(kind, title, text) {
  return h(`div.notice.${kind}`, h("strong", title), text && h("p", text));
}

/** Parts of a whole, side by side: each has a `share` and a `tone`. */
export function bar(label, parts) {
  let start = 0;
  const rects = parts.map(({ share, tone }) => {
    const [x, width] = [start, 100 * share];
    start += width;
    return svg(`rect.${tone}`, { x: `${x}%`, width: `${width}%`, height: "100%" });
  });
  return svg("svg.bar", { role: "img", "aria-label": label }, rects);
}

/** On a narrow screen each row becomes a card, whose cells carry their headings. */
export function table(columns, rows) {
  const kind = (column) => (column.isNumber ? ".number" : "");
  const row = ({ key, cells: [first, ...rest] }) =>
    h(
      "tr",
      { "data-key": key },
      h("th", { scope: "row" }, first),
      rest.map((cell, place) => {
        const column = columns[place + 1];
        const selector = `td${kind(column)}${cell ? "" : ".blank"}`;
        return h(selector, { "data-title": column.title }, h("div", cell || "–"));
      }),
    );
  const headings = columns.map((each) => h(`th${kind(each)}`, { scope: "col" }, each.title));
  return h("table", h("thead", h("tr", headings)), h("tbody", rows.map(row)));
}

export const LOAD_COLUMNS = [
  { title: "Placement" },
  { title: "Memory", isNumber: true },
  { title: "Requests/s", isNumber: true },
  { title: "Errors", isNumber: true },
  { title: "p99", isNumber: true },
];

export const memoryOf = (versions) => versions.reduce((sum, each) => sum + (each.bytes ?? 0), 0);

/** The cells of LOAD_COLUMNS. */
export function loadCells(versions, recent) {
  const loaded = versions.filter((each) => each.bytes !== null);
  const [requests, errors] = [recent.count("requests"), recent.count("errors")];
  return [
    [...new Set(loaded.map((each) => each.placement))].join(", "),
    loaded.length && format.bytes(memoryOf(loaded)),
    requests && format.number(recent.rate("requests")),
    requests && h(errors ? "span.bad-text" : "span", format.percent(errors / requests)),
    recent.size("latency") && format.seconds(recent.quantile("latency", 0.99)),
  ];
}

/** What is wrong with a model. A version's fault is past once a higher one serves. */
export function problemsOf({ fault, versions }, includingPast = false) {
  const highest = versions.findIndex(canAnswer);
  const isCurrent = (each, place) => highest < 0 || place <= highest || canAnswer(each);
  const problems = versions
    .filter((each, place) => each.message && (includingPast || isCurrent(each, place)))
    .map(({ version, state, message }) => ({
      kind: state === "failed" ? "bad" : "warn",
      title: `Version ${version} ${state === "failed" ? "failed to load" : `is ${state}`}`,
      message,
    }));
  const ofSource = {
    kind: highest < 0 ? "bad" : "warn",
    title: "No version can be read",
    message: fault,
  };
  return fault ? [ofSource, ...problems] : problems;
}
