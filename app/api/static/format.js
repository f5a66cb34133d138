// Numbers as people read them. A missing one is a dash.

const DASH = "–";
const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const orDash = (format) => (value) => (Number.isFinite(value) ? format(value) : DASH);

export const count = orDash(whole.format);
export const number = orDash(short.format);
export const percent = orDash((share) => `${short.format(100 * share)}%`);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export const seconds = orDash((value) =>
  value < 1 ? `${short.format(value * 1000)} ms` : `${short.format(value)} s`,
);

export const bytes = orDash((value) => {
  const power = Math.min(Math.floor(Math.log10(value || 1) / 3), 4);
  return `${short.format(value / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
});

const STRING = /"(?:[^"\\]|\\.)*"/.source;
const COMMA = new RegExp(String.raw`(${STRING})|,\s*`, "g");
// A list with no other inside it is one token, and so stays on one line. The text may be cut short.
const TOKEN = new RegExp(
  String.raw`${STRING}?|\[(?:[^[\]{}"]|${STRING})*\]|\{\}|[[\]{},:]|[^[\]{},:"\s]+`,
  "g",
);

/** Indents JSON by its text: parsing would round long integers, and refuse NaN. */
export function indented(json) {
  const tokens = json.match(TOKEN);
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.max(depth, 0))}`;
  const laidOut = (tokens ?? []).map((token) => {
    if (token === "[" || token === "{") return (depth++, token + line());
    if (token === "]" || token === "}") return (depth--, line() + token);
    if (token[0] === "[") return token.replace(COMMA, (text, string) => string ?? ", ");
    return token === "," ? token + line() : token === ":" ? ": " : token;
  });
  return laidOut.join("");
}
