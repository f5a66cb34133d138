// A model's signatures, each with a form. A form outlives refreshes and rollouts while it fits.

import { h, render, setChildren } from "./dom.js";
import { requestForm } from "./form.js";
import * as format from "./format.js";
import { badge, canAnswer, notice } from "./parts.js";
import { read } from "./server.js";

const BACKENDS = {
  cpu: "ONNX Runtime",
  host: "native kernels",
  litert: "LiteRT",
  reference: "NumPy",
  cuda: "a GPU",
};

export function signaturesCard(model) {
  const panels = new Map();
  let versions = [];
  let described = null; // the version whose signatures are shown, or are on their way
  const choice = h("select", { onchange: () => update(versions) });
  const [message, list] = [h("div.stack.inset"), h("div")];
  const heading = h(
    "div.row.heading",
    h("h2", "Signatures"),
    h("label.row", h("span.muted", "Send to"), choice),
  );
  const element = h("section.card", { hidden: true }, heading, message, list);
  const target = {
    path: () => encodeURIComponent(model) + (choice.value && `/versions/${choice.value}`),
    query: (more) => new URLSearchParams({ model, version: chosen()?.version ?? "", ...more }),
    wake: () =>
      chosen()?.state === "dormant" &&
      read(`v1/models/${encodeURIComponent(model)}/versions/${chosen().version}/metadata`),
  };

  /** Where no version is named, the one that takes most stands for them all. */
  function chosen() {
    const largest = Math.max(...versions.map((each) => each.share));
    return versions.find((each) =>
      choice.value ? each.version === choice.value : each.share === largest,
    );
  }

  function update(latest) {
    versions = latest.filter(canAnswer);
    element.hidden = !versions.length && !panels.size;
    const before = target.path();
    const option = (value, text) => h("option", { value, "data-key": value }, text);
    const names = (each) => [`v${each.version}`, ...each.labels].join(" · ");
    render(
      choice,
      option("", "the routed version"),
      versions.map((each) => option(each.version, names(each))),
    );
    if (target.path() !== (list.dataset.path ?? before))
      panels.forEach((panel) => panel.retarget());
    list.dataset.path = target.path();
    const { version, state } = chosen() ?? {};
    if (state === "dormant") {
      described = null;
      render(
        message,
        h(
          "div.row",
          h("span.muted", `Version ${version} is not in memory. Its first request loads it.`),
          h("button", { onclick: wake }, "Load it now"),
        ),
      );
    } else if (version && version !== described) describe(version);
  }

  async function wake({ target: button }) {
    button.setAttribute("aria-busy", true);
    try {
      await target.wake();
    } catch (error) {
      setChildren(list, [h("div.inset", notice("bad", "It was not loaded", error.message))]);
    }
  }

  async function describe(version) {
    described = version;
    try {
      const signatures = await read(`ui/data/signatures?${target.query()}`);
      if (described !== version) return;
      const shown = signatures.map((signature, place) => {
        const key = JSON.stringify([signature.name, signature.inputs]);
        if (!panels.has(key)) panels.set(key, signaturePanel(signature, target, !place));
        panels.get(key).describe(signature);
        return panels.get(key).element;
      });
      setChildren(list, shown);
      render(message, !shown.length && h("p.muted", "This version has no signatures."));
    } catch (error) {
      described = null; // the next refresh tries again
      render(message, notice("bad", "The signatures cannot be read", error.message));
    }
  }

  return { element, update };
}

function signaturePanel(first, target, isOpen) {
  const [summary, facts] = [h("summary"), h("div.facts")];
  const form = first.inputs && requestForm(first, target);
  const element = h(
    "details",
    { open: isOpen, ontoggle: () => element.open && form?.fill() },
    summary,
    h("div.stack.inset", facts, form?.element),
  );

  function describe(signature) {
    const { name, missing_ops: missing, stateful, unbatchable_reason: unbatchable } = signature;
    const kind = missing
      ? badge("disabled", "bad")
      : stateful
        ? badge("stateful", "warn")
        : !unbatchable && badge("batched");
    render(summary, h("code", name), kind);
    if (missing)
      return render(facts, h("p", `It needs ops that this server lacks: ${missing.join(", ")}.`));
    const backends = Object.entries(signature.backends).map(
      ([backend, ops]) => `${BACKENDS[backend] ?? backend} (${format.plural(ops, "op")})`,
    );
    const fact = (title, ...content) => h("div", h("span.muted", title), h("div", content));
    render(
      facts,
      fact(
        "Outputs",
        signature.outputs.map((each) =>
          h(
            "div",
            { title: each.note },
            h("code", each.name),
            " ",
            h("span.spec", `${each.dtype} ${each.shape}`),
          ),
        ),
      ),
      backends.length && fact("Runs on", backends.join(", ")),
      unbatchable && fact("Rows not proved independent", unbatchable),
    );
  }

  return { element, describe, retarget: () => form?.showCommand() };
}
