// The API's page: every operation of /openapi.json, with its bodies and a form that calls it.

import { groupBy, h, newId, render } from "./dom.js";
import { exchange } from "./exchange.js";
import * as format from "./format.js";
import { badge, modelLink, notice } from "./parts.js";
import { description, resolved, schemaTree } from "./schema.js";
import { read } from "./server.js";

const MAX_SHOWN = 200;
const main = document.querySelector("main");

function show(spec) {
  const operations = Object.entries(spec.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, each]) => ({
      ...each,
      path,
      method: method.toUpperCase(),
    })),
  );
  const [list, tally] = [h("div.stack"), h("p.muted", { role: "status" })];
  const filter = h("input", {
    type: "search",
    placeholder: "Filter by path or model",
    "aria-label": "Filter operations",
    oninput: showList,
  });

  function showList() {
    const query = filter.value.trim().toLowerCase();
    const found = operations.filter((each) =>
      `${each.path} ${each.tags}`.toLowerCase().includes(query),
    );
    const groups = [...groupBy(found.slice(0, MAX_SHOWN), (each) => each.tags?.[0] ?? "Other")];
    const card = ([tag, members]) =>
      h(
        "section.card",
        h("div.row.heading", h("h2", tag)),
        members.map((each) => (each.element ??= panel(spec, each))),
      );
    list.replaceChildren(...groups.map(card));
    const more =
      found.length > MAX_SHOWN && ` The first ${MAX_SHOWN} are shown: filter to see others.`;
    render(tally, `${format.plural(found.length, "operation")}.`, more);
  }

  const about = h(
    "p.muted",
    `${spec.info.summary}, from `,
    h("a", { href: "openapi.json" }, "openapi.json"),
    ".",
  );
  main.append(h("div.row.spread", h("div", h("h1", "API"), about), filter), list, tally);
  showList();
}

function panel(spec, operation) {
  const { method, path, summary } = operation;
  const title = h(
    "summary",
    badge(method, method === "GET" ? "busy" : "good"),
    h("code", path),
    h("span.muted", summary),
  );
  const element = h("details", title);
  element.addEventListener("toggle", () => element.append(details(spec, operation)), {
    once: true,
  });
  return element;
}

function details(spec, operation) {
  const schemaOf = (part) => part?.content?.["application/json"]?.schema;
  const request = schemaOf(operation.requestBody);
  const answers = Object.entries(operation.responses).map(([status, given]) => {
    const answer = resolved(spec, given);
    const title = h("h3", status === "default" ? "Errors" : `Answer ${status}`);
    return h(
      "div.field",
      title,
      description(answer),
      schemaOf(answer) && schemaTree(spec, schemaOf(answer)),
    );
  });
  const model = operation["x-model"];
  return h(
    "div.stack.inset",
    description(operation),
    h(
      "div.halves",
      request && h("div.field", h("h3", "Request"), schemaTree(spec, request)),
      h("div.stack", answers),
    ),
    model === undefined
      ? form(operation, request && (resolved(spec, request).examples?.[0] ?? {}))
      : h(
          "p",
          h(
            "a",
            { href: `ui${modelLink(model)}` },
            "Try it with a working example, on the status page",
          ),
        ),
  );
}

function form({ method, path, parameters = [] }, example) {
  const labelled = (name, control) =>
    h("div.field", h("label", { for: control.id }, h("code", name)), control);
  const inputs = parameters
    .filter((each) => each.in !== "header")
    .map((each) => ({
      ...each,
      input: h("input", { id: newId(), required: each.required, value: each.schema.examples?.[0] }),
    }));
  const body =
    example &&
    h(
      "textarea",
      { id: newId(), rows: 8, spellcheck: "false" },
      format.indented(JSON.stringify(example)),
    );
  const fields = [
    inputs.map(({ name, input }) => labelled(name, input)),
    body && labelled("body", body),
  ];
  return exchange(fields, async () => {
    const valueOf = (name) => inputs.find((each) => each.name === name).input.value;
    const filled = path.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(valueOf(name)));
    const given = inputs.filter((each) => each.in === "query" && each.input.value);
    const query = `${new URLSearchParams(given.map(({ name, input }) => [name, input.value]))}`;
    return { method, path: `.${filled}${query && "?"}${query}`, body: [body?.value ?? ""] };
  }).element;
}

read("openapi.json").then(show, (error) =>
  main.append(notice("bad", "The API's description cannot be read", error.message)),
);
