// How a shadow's answers compare with the serving version's.

import { h } from "./dom.js";
import * as format from "./format.js";
import { bar } from "./parts.js";

const OUTCOMES = { same: "good", different: "warn", error: "bad", skipped: "plain" };

export function shadowCard(version, tally) {
  const outcomes = Object.entries(OUTCOMES).map(([name, kind]) => ({
    name,
    tone: `tone-${kind}`,
    count: tally.count(`shadow.${name}`),
  }));
  const copies = outcomes.reduce((sum, each) => sum + each.count, 0);
  const differences = tally
    .buckets("difference")
    .map(({ upTo, count }, place, all) => ({
      name: range(upTo, all[place - 1]?.upTo),
      count,
      tone: "tone-0",
    }))
    .filter((each) => each.count);
  const latencies = [0.5, 0.99].flatMap((share) =>
    ["serving", "shadow"].map((side, place) => ({
      name: `${side} p${100 * share}`,
      count: tally.quantile(`shadow_latency.${side}`, share),
      tone: place ? "tone-3" : "tone-0",
    })),
  );
  return h(
    "section.card",
    { "data-key": "shadow" },
    h(
      "div.row.heading",
      h("h2", `Shadow: v${version}`),
      h("span.muted", `${format.plural(copies, "request")} copied`),
    ),
    copies
      ? h(
          "div.thirds",
          bars("Outcomes", outcomes, format.count, copies),
          bars(
            "Largest difference in a float",
            differences,
            format.count,
            tally.size("difference"),
          ),
          bars(
            "Time to wait and run",
            latencies,
            format.seconds,
            Math.max(...latencies.map((each) => each.count)),
          ),
        )
      : h("p.empty", "It will be compared once this model gets requests."),
  );
}

function range(upTo, above) {
  const short = (bound) => (bound < 0.001 ? bound.toExponential(0) : format.number(bound));
  return upTo === 0 ? "none" : upTo === Infinity ? `over ${short(above)}` : `up to ${short(upTo)}`;
}

function bars(title, rows, show, whole) {
  const row = ({ name, count, tone }) => {
    const share = count / whole || 0;
    return [
      h("dt", name),
      h("dd", bar(format.percent(share), [{ share, tone }])),
      h("dd.number", show(count)),
    ];
  };
  return h(
    "div",
    h("h3", title),
    rows.length ? h("dl.bars", rows.map(row)) : h("p.muted", "None was compared."),
  );
}
