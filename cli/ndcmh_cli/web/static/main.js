// Shows the search that the URL names, and says how it went.

import { call } from "./api.js";
import { connectControls, showCollection, showQuery } from "./controls.js";
import { byId, element, showText } from "./dom.js";
import * as format from "./format.js";
import { currentQuery, hasFilter, hasSubject, urlOfSubject, urlWithoutFilters } from "./query.js";
import { Results } from "./results.js";
import { followStatus, status } from "./status.js";
import { closeViewer, isViewerOpen, openViewer } from "./viewer.js";

const SEARCHES_KEPT = 8; // for Back and Forward, with their scroll positions
const LOOK_AHEAD_PIXELS = 800;

const firstStatus = followStatus();
const kept = new Map();
let results = null;
let examples = [];
let suggestedAt = null;

function go(url) {
  const isSame = url === location.pathname + location.search;
  if (isViewerOpen() || isSame) history.replaceState(null, "", url);
  else history.pushState(null, "", url);
  closeViewer();
  byId("refused").hidden = true;
  search();
}

/** Show the URL's search: afresh, or as it was left if `earlier` is given. */
async function search(earlier) {
  const query = currentQuery();
  const isAgain = `${query}` === `${results?.query}`;
  if (results) results.scrollY = scrollY;
  if (!isAgain) showQuery(query);
  const own = earlier ?? new Results(query, (position) => openViewer(own, position));
  results = own;
  kept.delete(`${query}`);
  kept.set(`${query}`, own);
  if (kept.size > SEARCHES_KEPT) kept.delete(kept.keys().next().value);
  if (!own.first) {
    await firstStatus;
    own.indexState = indexState();
    byId("results").ariaBusy = true; // the last hits stay until the new ones come
    await own.loadMore();
    if (results !== own) return;
    if (own.error?.isDown) followStatus();
  }
  const hadFocus = byId("results").contains(document.activeElement);
  byId("results").ariaBusy = false;
  byId("results").replaceChildren(own.grid);
  render();
  scrollTo(0, own.scrollY);
  if (hadFocus) own.grid.querySelector(".tile")?.focus({ preventScroll: true });
  fillWindow();
}

async function fillWindow() {
  const own = results;
  const isNearEnd = byId("end").getBoundingClientRect().top < innerHeight + LOOK_AHEAD_PIXELS;
  if (!isNearEnd || !own.grid.isConnected || !own.hasMore || own.error) return;
  await own.loadMore();
  if (results !== own) return;
  render();
  fillWindow();
}

/** Return what changes when items are added or removed, or null if that is not known. */
function indexState() {
  return status.collection && JSON.stringify(status.collection);
}

function shownTable() {
  const tables = status.collection?.tables ?? [];
  return tables.find((table) => table.name === results.query.get("target")) ?? tables[0];
}

function render() {
  const { query, first, entries } = results;
  const subject = query.get("q") || query.get("name");
  document.title = [subject, status.title, "ndcmh"].filter(Boolean).join(" · ");
  if (!results.grid.isConnected) return;
  byId("examples").hidden = hasSubject(query) || !examples.length || !entries.length;
  for (const link of byId("examples").querySelectorAll("a")) {
    link.href = urlOfSubject({ q: link.textContent });
  }
  showText(byId("summary"), entries.length ? summary() : "");
  byId("cost").replaceChildren(...(first?.cost ? costs(first.cost) : []));
  showText(byId("hint"), hint());
  showMessage(message());
}

function summary() {
  const table = shownTable();
  const noun = format.nounOf(table?.medium);
  if (!hasSubject(results.query)) return format.counted(results.first.total, noun);
  if (!table || hasFilter(results.query)) return "Best matches first";
  return `Best matches among ${format.counted(table.count, noun)}`;
}

function costs({ took_s: tookS, raw_bytes: raw, cloud_bytes: hop }) {
  const part = (title, ...children) => element("span", { title }, ...children);
  const figure = (text) => element("b", {}, text);
  const sent = [figure(format.bytes(hop.request)), " from fog to cloud"];
  if (raw !== null) {
    const what = results.query.get("upload") ? "file" : "sentence";
    sent.push(" for a ", figure(format.bytes(raw)), ` ${what}`);
  }
  return [
    part("Encoding at the fog, and searching", figure(`${Math.round(1000 * tookS)} ms`)),
    part("The request that carried the query's code, and the query itself", ...sent),
    part("The ids and distances of the first hits", figure(format.bytes(hop.reply)), " back"),
  ];
}

function hint() {
  const sentences = [];
  if (results.entries[0]?.is_weak) sentences.push("No strong match. These come closest.");
  const words = results.first?.ignored_words ?? [];
  if (words.length) sentences.push(`Ignored, as the model does not know them: ${words.join(", ")}.`);
  return sentences.join(" ");
}

/** Return what to say in place of hits or after them: a heading, a text and maybe an action. */
function message() {
  const { error, entries, query } = results;
  if (!entries.length && status.stage && !shownTable()?.count) {
    return ["Getting ready", "Pictures will appear here as soon as the first are indexed."];
  }
  if (error?.isDown) {
    if (!status.title) return null;
    const heading = entries.length ? "No more hits for now" : "No answer";
    return [heading, "The search will go on when the service is back."];
  }
  if (error) return ["This search did not work", format.sentence(error.message)];
  if (entries.length || results.hasMore) return null;
  if (hasFilter(query)) {
    const undated = query.get("from") || query.get("to") ? " Items without a date never do." : "";
    const clear = () => go(urlWithoutFilters());
    return ["No hits", `Nothing passes these filters.${undated}`, "Clear the filters", clear];
  }
  return ["No hits", shownTable()?.count ? "There is nothing else." : "The index is empty."];
}

function showMessage(parts) {
  const [heading, text, button] = byId("message").children;
  byId("message").hidden = !parts;
  [heading, text, button].forEach((node, position) => showText(node, parts?.[position] ?? ""));
  button.onclick = parts?.[3] ?? null;
}

function onStatus() {
  const now = indexState();
  if (status.title) byId("title").textContent = status.title;
  const isStale = Boolean(now && results.first) && now !== results.indexState;
  byId("stale").hidden = !isStale || Boolean(status.stage);
  render();
  if (!now) return;
  showCollection(status.collection, results.query);
  suggest();
  if (!results.grid.isConnected || isViewerOpen()) return;
  if (results.error?.isDown && results.first) {
    results.error = null;
    fillWindow();
    return;
  }
  // Hits are never moved under a reader: only a grid that is not yet full is searched again.
  const isUntouched = !results.hasMore && !scrollY && !results.grid.matches(":focus-within");
  if (results.error?.isDown || (isStale && isUntouched)) search();
}

/** Fetch the tags and examples once there are items, and again when the indexing ends. */
async function suggest() {
  const moment = status.stage ? "indexing" : "ready";
  if (suggestedAt === moment || !shownTable()?.count) return;
  suggestedAt = moment;
  const suggestions = await call("/api/suggestions").catch(() => null);
  if (!suggestions) return;
  examples = suggestions.examples;
  byId("known-tags").replaceChildren(...suggestions.tags.map((tag) => new Option("", tag)));
  const links = examples.map((text) => element("a", { className: "button" }, text));
  byId("examples").replaceChildren(element("span", {}, "Try"), ...links);
  render();
}

// Links to searches are real links, which open in a new tab too.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (link?.pathname !== "/" || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.pathname + link.search);
});

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, select");
  if (event.key === "/" && !isTyping && !isViewerOpen()) {
    event.preventDefault();
    byId("sentence").focus();
    byId("sentence").select();
  } else if (event.key === "ArrowDown" && event.target === byId("sentence")) {
    event.preventDefault();
    results.focus(0);
  }
});

addEventListener("popstate", () => {
  closeViewer();
  const key = `${currentQuery()}`;
  if (key !== `${results.query}`) search(kept.get(key));
});
addEventListener("scroll", fillWindow, { passive: true });
addEventListener("resize", fillWindow);
addEventListener("status", onStatus);
byId("refresh").onclick = () => {
  byId("stale").hidden = true;
  search();
};

history.scrollRestoration = "manual";
history.replaceState(null, "");
connectControls(go);
search();
