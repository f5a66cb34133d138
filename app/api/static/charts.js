// The live charts of rate, latency and batch size.

import { h, svg } from "./dom.js";
import * as format from "./format.js";
import { now } from "./history.js";

const SPANS = [30, 60, 120, 300]; // the axis grows with the time that the page has been open

/** Of the server, or of one model. `versions` each get a line of their own, in their `tone`. */
export function charts(history, model, versions = []) {
  const whole = { steps: history.steps(model), recent: history.recent(model) };
  const rate = (tally) => tally.rate("requests");
  const median = (tally) => tally.quantile("latency", 0.5);
  const slowest = (tally) => tally.quantile("latency", 0.99);
  const rows = (tally) => tally.mean("batch");
  const byVersion = versions.map(({ version, tone }) => {
    const own = { steps: history.steps(model, version), recent: history.recent(model, version) };
    return line(`v${version}`, tone, own, rate);
  });
  return h(
    "div.charts",
    chart("Requests a second", format.number, rate(whole.recent), [
      ...(byVersion.length > 1 ? byVersion : [line("all", "tone-0", whole, rate)]),
      line("errors", "tone-bad", whole, (tally) => tally.rate("errors")),
    ]),
    chart("Latency, median", format.seconds, median(whole.recent), [
      line("p50", "tone-0", whole, median),
      line("p99", "tone-2", whole, slowest),
    ]),
    chart("Rows in a batch", format.number, rows(whole.recent), [
      line("mean", "tone-0", whole, rows),
    ]),
  );
}

function line(name, tone, { steps, recent }, measure) {
  const points = steps.map(({ time, tally }) => ({ time, ...tally, value: measure(tally) }));
  return { name, tone, points, latest: measure(recent) };
}

function chart(title, show, headline, lines) {
  const values = lines.flatMap((each) => each.points.map((point) => point.value || 0));
  const peak = Math.max(0, ...values);
  const top = roundedUp(peak || 1);
  const age = now() - (lines[0].points[0]?.time ?? now());
  const span = SPANS.find((each) => each >= age) ?? SPANS.at(-1);
  const spanText = span < 60 ? `${span} s` : `${span / 60} min`;
  const plot = svg(
    "svg",
    {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}, over the last ${spanText}: at most ${show(peak)}`,
    },
    svg("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
    lines.toReversed().map((each) => drawn(each, top, span)),
  );
  return h(
    "figure.card.chart",
    h("figcaption", h("span.muted", title), h("strong", show(headline))),
    h(
      "div.plot",
      h(
        "div.y-axis",
        { "aria-hidden": "true" },
        [top, top / 2].map((v) => h("span", peak && show(v))),
        h("span", "0"),
      ),
      h("div.canvas", plot, !peak && h("span.empty", "No requests yet")),
      h("div.x-axis", { "aria-hidden": "true" }, h("span", `${spanText} ago`), h("span", "now")),
    ),
    h(
      "ul.legend",
      lines.map(({ name, tone, latest }) => h(`li.${tone}`, `${name} `, h("b", show(latest)))),
    ),
  );
}

/** The line breaks where nothing was measured. Each piece starts where its first step did. */
function drawn({ tone, points }, top, span) {
  if (!points.some((point) => point.value)) return svg("g");
  const x = (time) => Math.max(100 - (100 * (now() - time)) / span, 0).toFixed(2);
  const runs = [];
  let end = -Infinity;
  for (const { time, seconds, value } of points.filter((point) => Number.isFinite(point.value))) {
    const y = (100 - (100 * value) / top).toFixed(2);
    if (time - seconds > end + seconds / 2) runs.push([[x(time - seconds), y]]);
    runs.at(-1).push([x(time), y]);
    end = time;
  }
  const paths = runs.map((run) => `M${run.join("L")}`);
  const areas = runs.map((run, place) => `${paths[place]}V100H${run[0][0]}Z`);
  return svg(
    `g.${tone}`,
    svg("path.area", { d: areas.join("") }),
    svg("path.line", { d: paths.join("") }),
  );
}

function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * power).find((each) => each >= value) ?? value;
}
