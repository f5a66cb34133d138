// A request's body, and the command that sends it. A body is a list of pieces: text, or a
// `{shape, fill}` that stands for a large tensor of one value.

import { hasKey } from "./server.js";

const MAX_PASTED_LENGTH = 50_000;
const MAX_VALUES = 1 << 26;
export const BODY_FILE = "request.json";

const isText = (piece) => typeof piece === "string";
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function bodyText(pieces) {
  return pieces.map((piece) => (isText(piece) ? piece : spelt(piece))).join("");
}

function spelt({ shape, fill }) {
  if (shape.reduce((product, size) => product * (size || 1), 1) > MAX_VALUES) {
    throw new Error(`A tensor of shape [${shape}] is too large to send from this page.`);
  }
  return shape.reduceRight((inner, size) => `[${`${inner},`.repeat(size).slice(0, -1)}]`, fill);
}

/** `needsFile`: the body is too long to paste, and the command reads it from BODY_FILE. */
export function curl({ method, path, body }) {
  const words = ["curl", quoted(new URL(path, location).href)];
  if (hasKey()) words.push('-H "Authorization: Bearer $KEY"');
  if (method === "GET") return { command: words.join(" ") };
  if (body.filter(isText).join("").length > MAX_PASTED_LENGTH) {
    return { command: `${words.join(" ")} --data-binary @${BODY_FILE}`, needsFile: true };
  }
  if (body.every(isText))
    return { command: `${words.join(" ")} \\\n  -d ${quoted(body.join(""))}` };
  const program = `import json; print(${joined(body).map(python).join(", ")})`;
  return { command: `python3 -c ${quoted(program)} |\n  ${words.join(" ")} -d @-` };
}

function joined(pieces) {
  return pieces.reduce((all, piece) => {
    all.push(isText(piece) && isText(all.at(-1)) ? all.pop() + piece : piece);
    return all;
  }, []);
}

function python(piece) {
  if (isText(piece)) return JSON.stringify(piece);
  const isNumber = /^-?(0|[1-9]\d*)(\.\d+)?$/.test(piece.fill);
  const value = isNumber ? piece.fill : `json.loads(${JSON.stringify(piece.fill)})`;
  return `json.dumps(${piece.shape.reduceRight((inner, size) => `[${inner}]*${size}`, value)})`;
}
