// The form's field for one input. `value()` gives its JSON as text, or a shape and a filling.

import { h, newId, render } from "./dom.js";
import * as format from "./format.js";

const MAX_EDITED_LENGTH = 100_000; // a browser's text field crawls with more

export function field(spec, example, serialise) {
  const id = newId();
  const editor = h("div");
  let value;

  function editText(text, finish = (typed) => typed) {
    if (text.length > MAX_EDITED_LENGTH) {
      editor.replaceChildren(
        h("output.attached", { id }, `${format.bytes(text.length)} of JSON, too long to edit here`),
      );
      value = () => finish(text);
      return;
    }
    const lines = text.split("\n").reduce((sum, line) => sum + Math.ceil(line.length / 56), 0);
    const area = h(
      "textarea",
      { id, rows: Math.min(lines, 8), required: true, spellcheck: "false", autocapitalize: "off" },
      text,
    );
    editor.replaceChildren(area);
    value = () => finish(area.value.trim());
  }

  function editFilling({ shape, fill }) {
    const sizes = h("input", {
      id,
      value: shape.join(", "),
      required: true,
      pattern: "\\s*\\d+(\\s*,\\s*\\d+)*\\s*",
      title: "Sizes, with commas between them",
    });
    const each = h("input", { value: fill, required: true });
    editor.replaceChildren(
      h(
        "div.filling",
        h("label", h("span.muted", "Shape"), sizes),
        h("label", h("span.muted", "Every value"), each),
      ),
    );
    value = () => ({ shape: sizes.value.split(",").map(Number), fill: each.value.trim() });
  }

  /** A JSON file is the whole value. For strings, any other file is one of them, as an image is. */
  async function takeFile() {
    const [file] = picker.files;
    if (!file) return;
    if (spec.dtype !== "string" || /\.json$/i.test(file.name)) editText(await file.text(), finish);
    else {
      const depth = (example.json ?? "[").match(/^\[*/)[0].length;
      editText(`${"[".repeat(depth)}{"b64": "${await base64(file)}"}${"]".repeat(depth)}`);
    }
    render(note, file.name);
    picker.value = "";
    editor.dispatchEvent(new Event("input", { bubbles: true }));
  }

  const finish = example.examples ? serialise : undefined;
  const note = h(
    "span.muted.note",
    example.examples ? "The features of each tf.Example." : spec.note,
  );
  const accept = spec.dtype === "string" && !example.examples ? null : ".json";
  const picker = h("input", { type: "file", hidden: true, accept, onchange: takeFile });
  const button = h(
    "button.link",
    {
      type: "button",
      "aria-label": `Read ${spec.name} from a file`,
      onclick: () => picker.click(),
    },
    "From a file",
  );
  if (example.shape) editFilling(example);
  else editText(example.examples ?? example.json, finish);
  const label = h(
    "label",
    { for: id },
    h("code", spec.name),
    " ",
    h("span.spec", `${spec.dtype} ${spec.shape}`),
  );
  return {
    name: spec.name,
    element: h("div.field", h("div.row.spread", label, button, picker), editor, note),
    value: () => value(),
  };
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.lastIndexOf(",") + 1));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}
