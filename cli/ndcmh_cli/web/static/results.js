// The hits of one search, fetched a page at a time, and their grid.

import { call } from "./api.js";
import { byId, element, showText } from "./dom.js";
import * as format from "./format.js";
import { searchPath, urlOfSimilar, urlWithTag } from "./query.js";

const PAGE = 48;
const LARGEST_PAGE = 384;
const EAGER_PICTURES = 12;

export class Results {
  /** Each is a card, with its `moments`: itself and the later hits in the same video. */
  entries = [];
  grid = element("ul", { className: "grid", ariaLabel: "Results" });
  first = null; // the first answer
  error = null;
  hasMore = true;
  scrollY = 0;

  #offset = 0;
  #count = PAGE;
  #ids = new Set(); // pages overlap if items are added between them
  #videos = new Map();
  #loading = null;

  constructor(query, onOpen) {
    this.query = query;
    this.onOpen = onOpen;
    this.grid.addEventListener("keydown", (event) => this.#moveFocus(event));
  }

  /** Add the next page, or set `error`. Calls that overlap share one request. */
  loadMore() {
    this.#loading ??= this.#load().finally(() => (this.#loading = null));
    return this.#loading;
  }

  focus(position) {
    this.grid.querySelectorAll(".tile")[position]?.focus();
  }

  async #load() {
    try {
      const answer = await call(searchPath(this.query, this.#offset, this.#count));
      const nBefore = this.entries.length;
      answer.cards.forEach((card) => this.#add(card));
      this.first ??= answer;
      this.hasMore = answer.has_more;
      this.error = null;
      this.#offset += this.#count;
      // One long video can fill many pages with its frames.
      const isThin = this.entries.length - nBefore < PAGE / 2;
      this.#count = isThin ? Math.min(2 * this.#count, LARGEST_PAGE) : PAGE;
    } catch (error) {
      this.error = error;
    }
  }

  #add(card) {
    if (this.#ids.has(card.id)) return;
    this.#ids.add(card.id);
    const earlier = card.time_s === null ? undefined : this.#videos.get(card.name);
    if (earlier) {
      if (!card.is_weak) earlier.moments.push(card);
      showText(earlier.node.querySelector(".badge"), badgeOf(earlier));
      return;
    }
    const entry = { ...card, moments: [card] };
    if (card.time_s !== null) this.#videos.set(card.name, entry);
    if (card.is_weak && this.entries.length && !this.entries.at(-1).is_weak) {
      this.grid.append(element("li", { className: "divider" }, "Weaker matches"));
    }
    entry.node = cardNode(entry, this.entries.length < EAGER_PICTURES);
    const position = this.entries.push(entry) - 1;
    entry.node.querySelector(".tile").onclick = () => this.onOpen(position);
    this.grid.append(entry.node);
  }

  /** Arrow keys go to the next tile, or to the nearest one in the row above or below. */
  #moveFocus(event) {
    const tiles = [...this.grid.querySelectorAll(".tile")];
    const position = tiles.indexOf(event.target);
    if (position < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
    const isInColumn = (tile) => tile.parentNode.offsetLeft === event.target.parentNode.offsetLeft;
    const find = {
      ArrowRight: () => tiles[position + 1],
      ArrowLeft: () => tiles[position - 1],
      ArrowDown: () => tiles.slice(position + 1).find(isInColumn) ?? tiles.at(-1),
      ArrowUp: () => tiles.slice(0, position).findLast(isInColumn) ?? byId("sentence"),
    }[event.key];
    if (!find) return;
    event.preventDefault();
    find()?.focus();
  }
}

export function tagLink(tag) {
  return element("a", { className: "tag", href: urlWithTag(tag), title: "Only this tag" }, tag);
}

/** Return the name and value of a hit's score, or of its distance if the model gives no score. */
export function scoreOf(card) {
  if (card.distance === undefined) return null;
  return card.score === null ? ["Distance", `${card.distance}`] : ["Score", card.score.toFixed(3)];
}

function cardNode(entry, isEager) {
  const node = byId("card").content.firstElementChild.cloneNode(true);
  const tile = node.querySelector(".tile");
  const label = node.querySelector(".label");
  const isText = !entry.media && entry.caption && !entry.problem;
  const words = entry.caption.split("\n")[0] || format.shortName(entry);
  tile.ariaLabel = words;
  tile.prepend(tileContent(entry, isEager));
  label.title = label.textContent = isText ? format.shortName(entry) : words;
  showText(node.querySelector(".badge"), badgeOf(entry));
  node.querySelector(".similar").href = urlOfSimilar(entry);
  const [title, textContent] = scoreOf(entry) ?? ["", ""];
  Object.assign(node.querySelector(".score"), { title, textContent });
  // The larger view offers the same links to the keyboard.
  const links = entry.tags.slice(0, 8).map((tag) => Object.assign(tagLink(tag), { tabIndex: -1 }));
  node.querySelector(".tags").append(...links);
  return node;
}

function tileContent(card, isEager) {
  const note = (text) => element("span", { className: "absent" }, text);
  if (card.media?.thumbnail) {
    const picture = element("img", { alt: "", loading: isEager ? "eager" : "lazy" });
    picture.decoding = "async";
    picture.onerror = () => picture.replaceWith(note("The picture cannot be shown."));
    picture.src = card.media.thumbnail;
    return picture;
  }
  if (card.media) return element("span", { className: "absent sound" }, "♪");
  if (card.problem) return note(format.sentence(card.problem));
  if (card.caption) return element("span", { className: "text", dir: "auto" }, card.caption);
  return note("Only its code is stored.");
}

function badgeOf(entry) {
  if (entry.time_s === null) return entry.media?.medium === "video" ? "▶" : "";
  const nOthers = entry.moments.length - 1;
  return `▶ ${format.clock(entry.time_s)}${nOthers ? ` +${nOthers}` : ""}`;
}
