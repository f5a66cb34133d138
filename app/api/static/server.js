// Calls the server, and asks for a key when it wants one. The key lives as long as the tab.

import { h } from "./dom.js";

const STORED = "savedserve-key";
const forgetButton = document.getElementById("forget-key");
let asking = null;

const storedKey = () => sessionStorage.getItem(STORED);
export const hasKey = () => storedKey() !== null;

forgetButton.hidden = !hasKey();
forgetButton.addEventListener("click", () => {
  sessionStorage.removeItem(STORED);
  location.reload();
});

/** `path` is relative to the server's root. A call that was refused its key has not run. */
export async function call(path, { seconds, ...options } = {}) {
  for (;;) {
    const key = storedKey();
    const started = performance.now();
    const response = await fetch(path, {
      ...options,
      headers: key === null ? {} : { "X-API-Key": key },
      signal: seconds ? AbortSignal.timeout(seconds * 1000) : null,
    });
    if (response.status !== 401) {
      const text = await response.text();
      return { response, text, seconds: (performance.now() - started) / 1000 };
    }
    if (key === storedKey()) await (asking ??= askForKey(key !== null));
  }
}

/** Throws an error in the server's words. */
export async function read(path, options) {
  const { response, text } = await call(path, options);
  if (response.ok) return JSON.parse(text);
  const isOurs = response.headers.get("content-type") === "application/json";
  throw new Error((isOurs && JSON.parse(text).error) || `The reply has status ${response.status}.`);
}

function askForKey(wasRefused) {
  const input = h("input", {
    type: "password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    title: "A key is printable ASCII without spaces.",
    autocomplete: "off",
  });
  const form = h(
    "form",
    h("h2", { id: "key-title" }, "This server needs a key"),
    h("p.muted", "It is kept until you close this tab, and sent to this server alone."),
    wasRefused && h("p.notice.bad", { role: "alert" }, "The key is not valid."),
    h("label", "API key", input),
    h("button.primary", "Continue"),
  );
  const dialog = h("dialog", { "aria-labelledby": "key-title" }, form);
  dialog.onclose = () => dialog.isConnected && dialog.showModal(); // nothing works without it
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(STORED, input.value.trim());
      forgetButton.hidden = false;
      asking = null;
      dialog.close(); // gives the focus back
      dialog.remove();
      resolve();
    };
  });
}
