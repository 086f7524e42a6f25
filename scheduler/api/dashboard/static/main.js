// Lays the page out, and keeps it up to date for as long as it is looked at.

import { h, render } from "./dom.js";
import { fleet } from "./fleet.js";
import { inspector } from "./inspector.js";
import { jobs } from "./jobs.js";
import { paintPreviews } from "./previews.js";
import { change, changes, refresh, state, unlock } from "./store.js";
import { streams } from "./streams.js";
import { summary } from "./summary.js";

const REFRESH_MS = 1000;
const REST_PER_WORK = 4; // A daemon that is slow to answer is asked less often.
const LINK_NAMES = { connecting: "Connecting", live: "Live", lost: "Reconnecting", locked: "Locked" };

function page() {
  const header = h(
    "header.top",
    h("img", { src: "dashboard/static/icon.svg", alt: "", width: 24, height: 24 }),
    h("h1", "warmlane"),
    h("span.link", { class: state.link, role: "status" }, LINK_NAMES[state.link]),
  );
  if (state.link === "locked") return [header, signIn()];
  return [header, state.notice && notice(), state.timeline && panels()].filter(Boolean);
}

function panels() {
  return h(
    "main",
    { key: "main", class: state.link },
    summary(state),
    fleet(state),
    inspector(state),
    h("div.work", streams(state), jobs(state)),
  );
}

function notice() {
  const dismiss = h("button", { onclick: () => change({ notice: null }) }, "Dismiss");
  return h("p.notice", { role: "alert" }, state.notice, state.link === "live" && dismiss);
}

function signIn() {
  function onsubmit(event) {
    event.preventDefault();
    unlock(event.target.token.value);
  }
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h2", "This daemon needs its token"),
    h("label.quiet", { for: "token" }, "The value of WARMLANE_TOKEN. It is kept for this tab only."),
    h("input", {
      id: "token",
      type: "password",
      autocomplete: "current-password",
      required: true,
      autofocus: true,
      pattern: "\\s*[!-~]+\\s*",
      title: "ASCII with no spaces",
    }),
    h("button.primary", "Open the dashboard"),
    state.notice && h("p.bad", { role: "alert" }, state.notice),
  );
}

async function repeat(task) {
  for (;;) {
    const began = performance.now();
    if (!document.hidden && state.link !== "locked") await task();
    const restMs = Math.max(REFRESH_MS, REST_PER_WORK * (performance.now() - began));
    await new Promise((resolve) => setTimeout(resolve, Math.min(restMs, 10 * REFRESH_MS)));
  }
}

changes.addEventListener("change", () => render(document.getElementById("app"), page()));
change({});
repeat(refresh);
repeat(paintPreviews);
