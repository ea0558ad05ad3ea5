// Keeps what is on the screen fresh, and knows when it is not.
//
// A view calls `watch` for each document that it shows, and those alone are fetched again. The
// event stream only says that there is news: however much comes, the page reads one bounded list.

import { address, request } from "./api.js";
import { capital } from "./format.js";

const TICK = 250;
const SILENCE = 6000;
const RECONNECT = 3500;
const LEAST_GAP = 700;
const RANK = Math.random();

export const live = {
  /** Undefined until known, and null when signed out. */
  session: undefined,
  heartbeat: null,
  notice: null,
};

const resources = new Map();
const windows = new BroadcastChannel(location.pathname);
let [draw, frame, drawPending] = [() => {}, 0, false];
let [stream, openedAt, heardAt, newsAt] = [null, null, performance.now(), 0];

export function start(drawPage) {
  draw = drawPage;
  setInterval(refresh, TICK);
  setInterval(redraw, 1000);
  refresh();
  redraw();
}

export function redraw() {
  if (drawPending) return;
  drawPending = true;
  setTimeout(drawNow);
}

export function drawNow() {
  drawPending = false;
  frame++;
  draw();
}

/**
 * `{data, error}` of a document, fetched every so many seconds and, with `news`, on any news.
 * `read` can put one together from several requests.
 */
export function watch(url, seconds, { news = false, read = () => request("GET", url) } = {}) {
  if (!resources.has(url)) {
    resources.set(url, { askedAt: -Infinity, freshAt: performance.now() });
    setTimeout(refresh);
  }
  return Object.assign(resources.get(url), { period: seconds * 1000, news, read, frame });
}

function refresh() {
  const now = performance.now();
  if (live.session === null) return;
  if (openedAt === null || now - Math.max(heardAt, openedAt) > RECONNECT) connect();
  for (const [url, resource] of resources) {
    const age = now - resource.askedAt;
    const hasNews = resource.news && newsAt > resource.askedAt && age > LEAST_GAP;
    if (resource.frame !== frame) resources.delete(url);
    else if (!resource.loading && (age > resource.period || hasNews)) load(resource);
  }
}

async function load(resource) {
  Object.assign(resource, { loading: true, askedAt: performance.now() });
  try {
    const data = await resource.read();
    // An unchanged document keeps its identity, so that drawings made from it are reused.
    const text = JSON.stringify(data);
    if (text !== resource.text) Object.assign(resource, { data, text });
    Object.assign(resource, { error: null, freshAt: performance.now() });
  } catch (error) {
    resource.error = error;
    if (error.status === 401) setSession(null);
  }
  resource.loading = false;
  redraw();
}

async function connect() {
  openedAt = performance.now();
  stream?.close();
  try {
    // The stream cannot tell a lost session from a lost connection.
    setSession(await request("GET", address("session")));
  } catch (error) {
    if (error.status === 401) setSession(null);
    return;
  }
  stream?.close();
  stream = new EventSource(address("events", { kinds: "incident" }));
  for (const name of ["open", "incident", "reset", "heartbeat"]) {
    stream.addEventListener(name, ({ data }) => {
      const heartbeat = name === "heartbeat" ? JSON.parse(data) : null;
      windows.postMessage({ rank: RANK, heartbeat });
      hear(heartbeat);
    });
  }
}

// A browser gives a site six connections, and a desk has more windows. So they share one stream.
windows.onmessage = ({ data: { rank, heartbeat } }) => {
  if (rank < RANK) stream?.close();
  if (live.session) hear(heartbeat);
};

/** Whatever is not a heartbeat is news. */
function hear(heartbeat) {
  if (!heartbeat) {
    newsAt = performance.now();
    return;
  }
  [live.heartbeat, heardAt] = [heartbeat, performance.now()];
  // A hidden window's timers are slowed, and its title should stay true.
  refresh();
  redraw();
}

/** The console's time in milliseconds. This machine's clock may be wrong. */
export function serverTime() {
  return live.heartbeat ? Date.parse(live.heartbeat.now) + performance.now() - heardAt : Date.now();
}

/** A publisher may read nothing, so for the page one is not signed in. */
export function setSession(given) {
  const session = given?.role === "publisher" ? null : given;
  if (session && !live.session) heardAt = performance.now();
  live.session = session;
  if (!session) {
    stream?.close();
    resources.clear();
    [live.heartbeat, openedAt] = [null, null];
  }
  redraw();
}

/** Sentences that say why the screen may not show the present. None means that it does. */
export function doubts() {
  const now = performance.now();
  const since = (then) => `${Math.round((now - then) / 1000)} s`;
  if (now - heardAt > SILENCE) return [`No word from the console for ${since(heardAt)}.`];
  const overdue = [...resources.values()].find(
    (each) => each.error?.status !== 404 && now - each.freshAt > each.period + SILENCE,
  );
  const own =
    overdue && `This view is ${since(overdue.freshAt)} old. ${overdue.error?.message ?? ""}`;
  return [...(live.heartbeat?.problems ?? []), ...(own ? [own] : [])];
}

export function tell(text, { failed = false } = {}) {
  live.notice = text && { text: capital(text), failed, at: performance.now() };
  redraw();
}

/** Post an operator's request and say how it went. Gives the answer, or null if it failed. */
export async function send(path, body, success) {
  try {
    const answer = await request("POST", address(path), body);
    tell(success);
    newsAt = performance.now();
    return answer ?? {};
  } catch (error) {
    // Without a refusal, the request may still have been carried out.
    const refused = error.status >= 400 && error.status < 500;
    tell(`${refused ? "Not done" : "Not confirmed"}: ${error.message}`, { failed: true });
    if (error.status === 401) setSession(null);
    return null;
  }
}
