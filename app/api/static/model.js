// One model: its versions and their traffic, its charts, its shadow and its signatures.

import { charts } from "./charts.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";
import { shadowCard } from "./shadow.js";
import { signaturesCard } from "./signatures.js";

const TONES = 5;

export function modelPage(history, name) {
  const live = h("div.stack");
  const signatures = signaturesCard(name);
  const heading = h(
    "div",
    h("a.back", { href: "#" }, "All models"),
    h("h1", { tabindex: -1 }, name),
  );

  function update(status) {
    const model = status.models.find((each) => each.name === name);
    signatures.update(model?.versions ?? []);
    if (!model) return render(live, parts.notice("warn", "This server has no model of that name."));
    const serving = model.versions
      .filter((each) => parts.canAnswer(each) && !each.is_shadow)
      .reverse()
      .map((each, place) => ({ ...each, tone: `tone-${place % TONES}` }));
    const busy = serving.filter(
      (each) => each.share || history.recent(name, each.version).count("requests"),
    );
    const shadow = model.versions.find((each) => each.is_shadow);
    render(
      live,
      h(
        "div.stack",
        parts.problemsOf(model, true).map((p) => parts.notice(p.kind, p.title, p.message)),
      ),
      charts(history, name, busy),
      model.versions.length && versionsCard(model, serving, history),
      shadow && shadowCard(shadow.version, history.sinceLoad(name, shadow.version)),
    );
  }

  return { element: h("div.stack", heading, live, signatures.element), title: name, update };
}

function versionsCard({ name, versions }, serving, history) {
  const sharing = serving.filter((each) => each.share);
  const shares = sharing.map((each) => `v${each.version} ${format.percent(each.share)}`);
  const rows = versions.map((each) => {
    const tone = sharing.find((other) => other.version === each.version)?.tone;
    return {
      key: each.version,
      cells: [
        `v${each.version}`,
        parts.stateBadge(each.state),
        each.labels.length && h("div.row.version", parts.labelChips(each)),
        each.is_shadow
          ? parts.badge("shadow", "busy")
          : tone && h(`span.keyed.${tone}`, format.percent(each.share)),
        ...parts.loadCells([each], history.recent(name, each.version)),
      ],
    };
  });
  const columns = ["Version", "State", "Labels", "Traffic"].map((title) => ({ title }));
  return h(
    "section.card",
    h(
      "div.row.heading",
      h("h2", "Versions"),
      sharing.length > 1 && parts.bar(`Traffic: ${shares.join(", ")}`, sharing),
    ),
    parts.table([...columns, ...parts.LOAD_COLUMNS], rows),
  );
}
