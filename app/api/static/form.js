// One signature's form: the server's example, as fields that make a request.

import { h, render } from "./dom.js";
import { exchange } from "./exchange.js";
import { field } from "./fields.js";
import { notice } from "./parts.js";
import { read } from "./server.js";

const DEFAULT_SIGNATURE = "serving_default";

export function requestForm(signature, target) {
  const element = h("div.stack");
  const query = () => target.query({ signature: signature.name });
  let [panel, isFilled] = [null, false];

  async function fill() {
    if (isFilled) return;
    isFilled = true;
    render(element, h("p.muted", "Making an example…"));
    try {
      show(await read(`ui/data/example?${query()}`));
    } catch (error) {
      isFilled = false;
      const again = h("div", h("button", { onclick: fill }, "Try again"));
      element.replaceChildren(notice("bad", "No example could be made", error.message), again);
    }
  }

  function show({ verb, fields: examples, untried }) {
    render(element, untried && notice("warn", untried));
    if (!verb) return;
    const specOf = (example) => signature.inputs.find((each) => each.name === example.name);
    const fields = examples.map((each) =>
      field(specOf(each), each, verb === "predict" ? serialise : undefined),
    );
    panel = exchange(
      fields.map((each) => each.element),
      async () => ({
        method: "POST",
        path:
          verb === "infer"
            ? `v2/models/${target.path()}/infer`
            : `v1/models/${target.path()}:${verb}`,
        body: await body(verb, signature.name, fields),
      }),
    );
    element.append(panel.element);
  }

  async function serialise(examples) {
    const options = { method: "POST", body: `{"examples": ${examples}}` };
    return JSON.stringify(await read(`ui/data/serialised?${query()}`, options));
  }

  return { element, fill, showCommand: () => panel?.showCommand() };
}

/** In pieces, as `exchange` takes it. What was typed stays text, so no number is rounded. */
async function body(verb, name, fields) {
  const choice = `"signature_name": ${JSON.stringify(name)}`;
  if (verb === "infer") return [`{"parameters": {${choice}}, "inputs": []}`];
  const start = name === DEFAULT_SIGNATURE ? "{" : `{${choice}, `;
  const values = await Promise.all(fields.map((each) => each.value()));
  if (verb !== "predict") return [`${start}"examples": `, values[0], "}"];
  const members = fields.flatMap((each, place) => [
    `${place ? ", " : ""}${JSON.stringify(each.name)}: `,
    values[place],
  ]);
  return [`${start}"inputs": {`, ...members, "}}"];
}
