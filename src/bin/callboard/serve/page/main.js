// Signing in, the list of runs, starting one, and keeping all of it current.

import { get, key, path, post } from "./api.js";
import { attempt, badge, byId, cost, el, moment, pause, sync } from "./dom.js";
import { showInbox } from "./inbox.js";
import { showRun } from "./run.js";

const REFRESH_MS = 2000;

let workflows = [];
let viewing = new AbortController();
let refreshes = 0;

const chosenRun = () => location.hash.slice(1);

function drawRunLink(item, run) {
  const link = item.firstChild;
  link.ariaCurrent = run.runId === chosenRun();
  const look = `${run.status} ${run.usage.cost}`;
  if (link.dataset.look === look) return;
  link.dataset.look = look;
  link.replaceChildren(
    el("b", {}, run.workflowId),
    badge(run.status),
    el("span", { class: "muted" }, typeof run.input?.message === "string" ? run.input.message.slice(0, 200) : run.runId),
    el("span", { class: "muted" }, `${moment(run.startedAt)} · ${cost(run.usage)}`));
}

async function refresh() {
  const turn = ++refreshes;
  const unlessCaller = (error) => (error.status === 403 ? null : Promise.reject(error));
  try {
    const [runs, questions] = await Promise.all([get("v1/runs?limit=50"), !byId("inbox").hidden && get("v1/inputs").catch(unlessCaller)]);
    if (turn !== refreshes) return;
    byId("trouble").textContent = "";
    byId("inbox").hidden = !questions;
    showInbox(questions || [], choose);
    const draw = (run) => el("li", {}, el("a", { href: path`#${run.runId}` }));
    sync(byId("runs"), runs, (run) => run.runId, draw, drawRunLink);
  } catch (error) {
    if (error.status === 401) return signOut();
    byId("trouble").textContent = error.status ? error.message : "The server cannot be reached.";
  }
}

async function openChosenRun() {
  viewing.abort();
  viewing = new AbortController();
  const [element, { signal }] = [byId("run"), viewing];
  if (!chosenRun()) return element.replaceChildren();
  try {
    await showRun(element, chosenRun(), workflows, signal, refresh);
  } catch (error) {
    if (!signal.aborted) element.replaceChildren(el("p", { class: "problem" }, error.message));
  }
}

function choose(runId) {
  location.hash = runId;
  byId("run").focus();
  return refresh();
}

/** JSON goes as it was typed. Anything else is a message that opens a conversation. */
function inputOf(typed) {
  if (/^\s*[{[]/.test(typed) || !typed.trim()) return typed.trim();
  return JSON.stringify({ message: typed, sessionId: crypto.getRandomValues(new Uint32Array(4)).join("-") });
}

async function start() {
  const url = path`v1/workflows/${byId("workflow").value}/runs?wait=false`;
  const { runId } = await post(url, inputOf(byId("input").value));
  byId("input").value = "";
  await choose(runId);
}

async function signIn() {
  workflows = await get("v1/workflows");
  byId("workflow").replaceChildren(...workflows.map(({ workflowId, description }) =>
    el("option", { value: workflowId }, description ? `${workflowId}: ${description}` : workflowId)));
  await Promise.all([refresh(), openChosenRun()]);
  [byId("sign-in").hidden, byId("board").hidden, byId("sign-out").hidden] = [true, false, false];
  byId("key").value = "";
}

function signOut() {
  key.forget();
  location.reload();
}

function onSubmit(form, work) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(form, work);
  });
}

onSubmit(byId("start"), start);
onSubmit(byId("sign-in"), () => {
  key.set(byId("key").value.trim());
  return signIn();
});
byId("sign-out").addEventListener("click", signOut);
byId("input").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("start").requestSubmit();
});
addEventListener("hashchange", async () => {
  if (byId("board").hidden) return;
  await Promise.all([openChosenRun(), refresh()]);
  byId("run").focus();
});

if (key.get()) await attempt(byId("sign-in"), signIn);
if (byId("board").hidden) {
  byId("sign-in").hidden = false;
  byId("key").focus();
}
for (;;) {
  await pause(REFRESH_MS);
  if (!byId("board").hidden) await refresh();
}
