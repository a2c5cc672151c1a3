// Following the server's state, and showing the indexing, its notes and any outage.

import { call } from "./api.js";
import { byId, element, showText } from "./dom.js";
import * as format from "./format.js";

const BUSY_MS = 500;
const IDLE_MS = 4000;

/** The latest state. Its `collection` is null while there is nothing to search. */
export const status = { title: "", collection: null, stage: null, down: "", notes: [] };

let timer = null;

/** Ask for the state now and from then on. Each answer is announced as a "status" event. */
export async function followStatus() {
  try {
    Object.assign(status, await call("/api/status"));
  } catch (error) {
    Object.assign(status, { collection: null, stage: null, down: error.message });
  }
  showStage(status.stage);
  showTrouble();
  dispatchEvent(new Event("status"));
  clearTimeout(timer);
  timer = setTimeout(followStatus, status.stage || status.down ? BUSY_MS : IDLE_MS);
}

function showStage(stage) {
  byId("activity").hidden = !stage;
  if (!stage) return;
  showText(byId("stage"), stage.name);
  const words = [];
  if (stage.total > 1) {
    words.push(`${format.number(stage.done)} of ${format.number(stage.total)}`);
    Object.assign(byId("progress"), { max: stage.total, value: stage.done });
  } else {
    byId("progress").removeAttribute("value");
  }
  if (stage.left_s) words.push(format.timeLeft(stage.left_s));
  if (stage.total > 1 && status.collection) words.push("you can search already");
  byId("stage-count").textContent = words.join(" · ");
}

function showTrouble() {
  let trouble = status.error ? `The index is not up to date. ${format.sentence(status.error)}` : "";
  if (status.down) {
    trouble = `Search is unavailable. ${format.sentence(status.down)} This page keeps trying.`;
  }
  showText(byId("down"), trouble);

  const notes = byId("notes");
  const list = notes.querySelector("ul");
  notes.hidden = !status.notes.length;
  if (list.children.length === status.notes.length) return;
  notes.firstChild.textContent = `${format.counted(status.n_notes, "note")} from indexing`;
  list.replaceChildren(...status.notes.map((text) => element("li", {}, text)));
}
