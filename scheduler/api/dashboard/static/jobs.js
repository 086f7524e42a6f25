// File jobs: the running ones, then the newest.

import { token } from "./api.js";
import { h } from "./dom.js";
import { badge, cardHead, clock, jobName, listed, meter, percent } from "./format.js";
import { cancel, select } from "./store.js";

export function jobs({ jobs, jobCounts }) {
  return h(
    "section.card.jobs",
    cardHead("Jobs", h("span.quiet", listed(jobCounts))),
    jobs.length ? h("ul", jobs.map(job)) : firstSteps(),
  );
}

function job(one) {
  const { id, state, progress } = one;
  const facts = [one.input ?? "upload", `${one.format} ${one.ladder.join(" ")}`, clock(one.created_at)];
  const onclick = () => confirm(`Cancel ${jobName(id)}? Its work so far is lost.`) && cancel(one);
  return h(
    "li.row",
    { key: id, "aria-label": id },
    h(
      "div.about",
      h("button.name", { onclick: () => select({ job: id }), title: id }, jobName(id)),
      badge(state),
      h("p.quiet", facts.join(" · ")),
      one.error && h("p.bad", one.error.detail),
    ),
    state === "running" && meter("Progress", progress, percent(progress)),
    !one.finished_at && h("button", { key: "cancel", onclick }, "Cancel"),
  );
}

function firstSteps() {
  const bearer = token.get() ? '--oauth2-bearer "$WARMLANE_TOKEN" ' : "";
  return h(
    "div.calm",
    h("b", "No jobs yet."),
    h("span.quiet", "Files use the time that live streams leave. Send one:"),
    h("pre", `curl ${bearer}-X POST -T clip.mp4 ${new URL("v1/jobs", location)}`),
  );
}
