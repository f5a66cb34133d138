// The whole server: its totals, its charts, and a table of its models.

import { charts } from "./charts.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import * as parts from "./parts.js";

const PAGE_ROWS = 50;

export function overviewPage(history) {
  let status;
  let first = 0;
  const [totals, list, range] = [h("div.stack"), h("div"), h("span.muted", { role: "status" })];
  const filter = h("input", {
    type: "search",
    placeholder: "Filter by name, label or state",
    "aria-label": "Filter models",
    oninput: () => turnTo(0),
  });
  const previous = h("button", { onclick: () => turnTo(first - PAGE_ROWS) }, "Previous");
  const next = h("button", { onclick: () => turnTo(first + PAGE_ROWS) }, "Next");
  const pager = h("div.row.pager", range, previous, next);
  const element = h(
    "div.stack",
    h("h1", { tabindex: -1 }, "Overview"),
    totals,
    h("section.card", h("div.row.heading", h("h2", "Models"), filter), list, pager),
  );

  function turnTo(wanted) {
    const models = matching(status.models, filter.value);
    const last = Math.max(Math.ceil(models.length / PAGE_ROWS) - 1, 0) * PAGE_ROWS;
    first = Math.max(Math.min(wanted, last), 0);
    const shown = models.slice(first, first + PAGE_ROWS);
    const nothing = status.models.length ? "No model matches." : "This server has no models yet.";
    render(list, shown.length ? modelTable(shown, history) : h("p.empty", nothing));
    render(range, `${first + 1}–${first + shown.length} of ${format.count(models.length)}`);
    pager.hidden = !last;
    // A button that was really disabled would lose the focus.
    previous.setAttribute("aria-disabled", !first);
    next.setAttribute("aria-disabled", first === last);
  }

  function update(latest) {
    status = latest;
    render(totals, tiles(status), charts(history));
    turnTo(first);
  }

  return { element, title: "Overview", update };
}

/** Those with a problem come first. */
function matching(models, query) {
  const words = query.toLowerCase().split(/\s+/);
  const found = models.filter(({ name, versions }) => {
    const own = versions.flatMap((each) => [
      each.state,
      each.is_shadow ? "shadow" : "",
      each.labels,
    ]);
    const text = [name, ...own].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const isSound = (model) => !parts.problemsOf(model).length;
  return [...found.filter((model) => !isSound(model)), ...found.filter(isSound)];
}

function tiles({ models, memory_budget: budget }) {
  const versions = models.flatMap((model) => model.versions);
  const inState = (state) => versions.filter((each) => each.state === state).length;
  const serving = models.filter((model) => model.versions.some(parts.canAnswer)).length;
  const troubled = models.filter((model) => parts.problemsOf(model).length).length;
  const others = ["dormant", "loading", "held back", "failed"].filter(inState);
  const used = parts.memoryOf(versions);
  const tile = (title, figure, ...below) =>
    h("div.card.tile", h("span.muted", title), h("strong", figure), below);
  return h(
    "div.tiles",
    tile(
      "Models serving",
      [format.count(serving), h("small", ` of ${format.count(models.length)}`)],
      troubled
        ? h("span.bad-text", `${format.count(troubled)} with a problem`)
        : h("span.muted", "No problems"),
    ),
    tile(
      "Versions in memory",
      format.count(inState("available")),
      h(
        "span.muted",
        others.map((state) => `${format.count(inState(state))} ${state}`).join(" · ") ||
          "None is waiting",
      ),
    ),
    tile(
      "Memory of models",
      [format.bytes(used), budget && h("small", ` of ${format.bytes(budget)}`)],
      budget
        ? parts.bar(`${format.percent(used / budget)} of the budget`, [
            { share: used / budget, tone: "tone-0" },
          ])
        : h("span.muted", "No budget is set"),
    ),
  );
}

function modelTable(models, history) {
  const rows = models.map((model) => ({
    key: model.name,
    cells: [
      h("a", { href: parts.modelLink(model.name) }, model.name),
      [
        model.versions.filter((each) => each.state !== "unloaded").map(versionLine),
        parts.problemsOf(model).map(({ kind, message }) => h(`p.problem.${kind}-text`, message)),
      ],
      ...parts.loadCells(model.versions, history.recent(model.name)),
    ],
  }));
  return parts.table([{ title: "Model" }, { title: "Versions" }, ...parts.LOAD_COLUMNS], rows);
}

function versionLine(each) {
  return h(
    "div.row.version",
    h("b", `v${each.version}`),
    parts.stateBadge(each.state),
    each.share && h("span", format.percent(each.share)),
    each.is_shadow && parts.badge("shadow", "busy"),
    parts.labelChips(each),
  );
}
