// All that the page knows, and all that changes it.

import { get, Problem, request, token } from "./api.js";

export const KEPT_S = 60;
const SHOWN_JOBS = 8;
const SHOWN_DECISIONS = 12;
const DECISIONS_SEARCHED = 200;

export const state = {
  link: "connecting", // Or "live", "lost", or "locked" while it needs the token.
  notice: null,
  devices: [],
  sessions: [],
  streams: [],
  jobs: [],
  jobCounts: {},
  decisions: [],
  timeline: null,
  runs: [],
  selected: null, // {stream} or {job}, with the `run` if a segment was picked.
  windowS: 30,
  held: null, // The timeline as it was when the pointer came over it.
  filter: "",
};

export const changes = new EventTarget();
let refreshes = 0;

export function change(fields) {
  Object.assign(state, fields);
  changes.dispatchEvent(new Event("change"));
}

export async function refresh() {
  const turn = ++refreshes;
  const fields = await load().catch(failure);
  if (turn === refreshes) change(fields); // An overtaken reply would undo a newer one.
}

async function load() {
  const [{ devices }, { sessions }, { streams }, timeline, jobs, decisions] = await Promise.all([
    get("v1/devices"),
    get("v1/sessions"),
    get("v1/streams"),
    loadTimeline(),
    loadJobs(),
    loadDecisions(),
  ]);
  const notice = state.link === "live" ? state.notice : null;
  return { link: "live", notice, devices, sessions, streams, decisions, ...timeline, ...jobs };
}

function failure(error) {
  if (error.status !== 401) {
    const notice = error instanceof Problem ? error.message : "The daemon doesn't answer.";
    return { link: "lost", notice };
  }
  const notice = token.get() ? "That isn't this daemon's token." : null;
  token.forget();
  return { link: "locked", notice };
}

async function loadTimeline(known = state.runs) {
  const timeline = await get("dashboard/timeline", { after: known.at(-1)?.number ?? 0 });
  if (known.length && timeline.boot !== state.timeline.boot) return loadTimeline([]);
  const recent = known.filter((run) => run.ended_at > timeline.now - KEPT_S);
  return { timeline, runs: [...recent, ...timeline.runs] };
}

/** Running jobs come first: in a long queue they are far from the newest. */
async function loadJobs() {
  const [running, newest] = await Promise.all([
    get("v1/jobs", { state: "running", limit: SHOWN_JOBS }),
    get("v1/jobs", { limit: SHOWN_JOBS }),
  ]);
  const byId = new Map([...running.jobs, ...newest.jobs].map((job) => [job.id, job]));
  return { jobs: [...byId.values()].slice(0, SHOWN_JOBS), jobCounts: newest.counts };
}

/** Newest first. For a segment, those up to its end: one of them put it where it ran. */
async function loadDecisions() {
  const { run, ...owner } = state.selected ?? {};
  const limit = run ? DECISIONS_SEARCHED : SHOWN_DECISIONS;
  const { decisions } = await get("v1/decisions", { ...owner, routine: false, limit });
  const untilMs = run ? 1000 * (run.ended_at + state.timeline.unix_offset_s) : Infinity;
  const relevant = decisions.filter(({ at }) => Date.parse(at) <= untilMs);
  return relevant.slice(-SHOWN_DECISIONS).reverse();
}

export function select(selected) {
  change({ selected, decisions: [] });
  document.querySelector("aside")?.scrollIntoView({ block: "nearest" });
  refresh();
}

export function selectRun(run) {
  select(run.stream === null ? { job: run.job, run } : { stream: run.stream, run });
}

export function unlock(typed) {
  token.set(typed.trim());
  refresh();
}

export function drain(device, draining) {
  act(() => request("PATCH", `v1/devices/${encodeURIComponent(device.id)}`, { draining }));
}

export function cancel(job) {
  const path = `v1/jobs/${job.id}`;
  act(async () => {
    // The same request removes a finished job with its outputs, and the page may be out of date.
    if (!(await get(path)).finished_at) await request("DELETE", path);
  });
}

async function act(action) {
  try {
    await action();
    change({ notice: null });
  } catch (error) {
    change({ notice: `That didn't work: ${error.message}` });
  }
  refresh();
}
