// Fields with a Send button, beside the answer and the same request as a curl command.

import { BODY_FILE, bodyText, curl } from "./curl.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { badge, notice } from "./parts.js";
import { call } from "./server.js";

const MAX_SHOWN_LENGTH = 50_000;
const TYPING_MILLISECONDS = 200;

/** `compose` gives the request that the fields now describe: its method, path and body. */
export function exchange(fields, compose) {
  let [timer, latest, whole] = [];
  const outcome = h("span.row", { role: "status" });
  const answer = h(
    "pre.answer.muted",
    { tabindex: 0, role: "region", "aria-label": "Answer" },
    "Send the request to see its answer.",
  );
  const command = h("pre.command", { tabindex: 0, role: "region", "aria-label": "curl command" });
  const fault = h("div", { role: "alert" });
  const sendButton = h("button.primary", "Send");
  const copyButton = h(
    "button.link",
    { type: "button", onclick: copy, onblur: () => render(copyButton, "Copy") },
    "Copy",
  );
  const saveBody = h(
    "button.link",
    {
      type: "button",
      hidden: true,
      onclick: async () => save(BODY_FILE, bodyText((await compose()).body)),
    },
    `Save ${BODY_FILE}`,
  );
  const saveAnswer = h(
    "button.link",
    { type: "button", hidden: true, onclick: () => save("answer.json", whole) },
    "Save all of it",
  );
  const element = h(
    "form.exchange",
    { onsubmit: send, oninput: typed, onkeydown: sendOnControlEnter },
    h("div.stack", fields, h("div.row", sendButton, h("span.muted.hint", "or Ctrl+Enter")), fault),
    h(
      "div.stack",
      h("div.field", h("div.row.spread", h("h3", "Answer"), outcome, saveAnswer), answer),
      h("div.field", h("div.row.spread", h("h3", "With curl"), saveBody, copyButton), command),
    ),
  );

  function typed() {
    clearTimeout(timer);
    timer = setTimeout(showCommand, TYPING_MILLISECONDS);
  }

  function sendOnControlEnter(event) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    element.requestSubmit();
  }

  async function showCommand() {
    const mine = (latest = Symbol());
    const made = await compose()
      .then(curl)
      .catch((error) => ({ command: `# ${error.message.replace(/\s/g, " ")}` }));
    if (mine !== latest) return;
    render(command, made.command);
    saveBody.hidden = !made.needsFile;
  }

  async function send(event) {
    event.preventDefault();
    if (sendButton.hasAttribute("aria-busy")) return;
    sendButton.setAttribute("aria-busy", true);
    render(fault);
    render(outcome);
    showCommand();
    try {
      const { method, path, body } = await compose();
      showAnswer(await call(path, { method, body: method === "GET" ? null : bodyText(body) }));
    } catch (error) {
      render(answer);
      render(fault, notice("bad", "There is no answer", error.message));
    }
    sendButton.removeAttribute("aria-busy");
  }

  function showAnswer({ response, text, seconds }) {
    const version = response.headers.get("x-model-version");
    const facts = [version && `v${version}`, format.seconds(seconds)].filter(Boolean).join(" · ");
    const start = text.slice(0, MAX_SHOWN_LENGTH);
    const isJson = response.headers.get("content-type") === "application/json";
    whole = text;
    saveAnswer.hidden = start === text;
    answer.classList.remove("muted");
    render(
      outcome,
      badge(`${response.status}`, response.ok ? "good" : "bad"),
      h("span.muted", facts),
    );
    render(answer, isJson ? format.indented(start) : start, start !== text && "\n…");
  }

  /** A page on plain HTTP has no clipboard, so there the command is selected. */
  async function copy() {
    try {
      await navigator.clipboard.writeText(command.textContent);
      render(copyButton, "Copied");
    } catch {
      getSelection().selectAllChildren(command);
      render(copyButton, "Press Ctrl+C");
    }
  }

  showCommand();
  return { element, showCommand };
}

function save(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
