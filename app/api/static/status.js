// The status page: it asks the server again and again, and shows the page that the address names.

import { h, render } from "./dom.js";
import { History } from "./history.js";
import { modelPage } from "./model.js";
import { overviewPage } from "./overview.js";
import { badge, notice } from "./parts.js";
import { read } from "./server.js";

const REFUSED = {
  settings_file: "The settings file is not in force as written",
  model_config_file: "An edit of the model config was refused",
  model_repository: "The model repository was refused",
  reload_call: "A reload call was refused",
};
const SHORTEST_PAUSE = 1000;
const LONGEST_PAUSE = 5000;
const PATIENCE_SECONDS = 10;

const history = new History();
const overview = overviewPage(history);
const [notices, content, footer] = [
  h("div.stack", { role: "alert" }),
  h("div.content"),
  h("footer.muted"),
];
let [status, page, seen] = [];

function open() {
  const name = new URLSearchParams(location.hash.slice(1)).get("model");
  page = name === null ? overview : modelPage(history, name);
  document.title = `${page.title} · savedserve`;
  if (!status) return;
  page.update(status);
  content.replaceChildren(page.element);
}

function showHealth(fault) {
  const [text, kind] = fault
    ? ["Unreachable", "bad"]
    : status.ready
      ? ["Ready", "good"]
      : ["Not ready", "warn"];
  render(document.getElementById("health"), badge(text, kind));
  content.classList.toggle("stale", Boolean(fault));
  const age = seen ? `What you see is from ${seen.toLocaleTimeString()}. ` : "";
  render(
    notices,
    fault && notice("bad", "The server does not answer", `${age}This page keeps trying.`),
    status?.refusals.map(({ source, message }) =>
      notice("warn", REFUSED[source] ?? `Refused: ${source}`, message),
    ),
  );
}

/** A server that is slow to say how it is, with many models or much work, is asked less often. */
async function refresh() {
  const started = performance.now();
  const latest = await read("ui/data/status", { seconds: PATIENCE_SECONDS }).catch(() => null);
  const pause = Math.min(
    Math.max(10 * (performance.now() - started), SHORTEST_PAUSE),
    LONGEST_PAUSE,
  );
  setTimeout(refreshWhenSeen, status ? pause : SHORTEST_PAUSE);
  if (latest) {
    [status, seen] = [latest, new Date()];
    history.add(status);
    page.update(status);
    if (!page.element.isConnected) content.replaceChildren(page.element);
    render(
      footer,
      `savedserve ${status.release} · Rates and latencies are of the last 10 seconds.`,
    );
  }
  showHealth(!latest);
}

function refreshWhenSeen() {
  if (document.hidden) document.addEventListener("visibilitychange", refresh, { once: true });
  else refresh();
}

document.querySelector("main").append(notices, content, footer);
addEventListener("hashchange", () => {
  open();
  page.element.querySelector("h1").focus();
});
open();
refresh();
