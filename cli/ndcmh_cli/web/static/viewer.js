// The larger view of one hit. It has an entry in the history, so that Back closes it.

import { byId, element, showText } from "./dom.js";
import * as format from "./format.js";
import { urlOfSimilar } from "./query.js";
import { scoreOf, tagLink } from "./results.js";

const MOMENTS_SHOWN = 24;
const SWIPE_PIXELS = 60;

const dialog = byId("viewer");
const stage = byId("viewer-media");
let results = null;
let position = 0;

export const isViewerOpen = () => dialog.open;

export function openViewer(shownResults, shownPosition) {
  results = shownResults;
  history.pushState({ isViewing: true }, "");
  show(shownPosition);
  dialog.showModal();
}

/** Close it without touching the history. */
export function closeViewer() {
  if (!dialog.open) return;
  dialog.close();
  stage.replaceChildren();
  results.focus(position);
}

function show(shownPosition) {
  position = shownPosition;
  const entry = results.entries[position];
  byId("viewer-name").textContent = format.shortName(entry);
  showText(byId("viewer-caption"), entry.media || entry.problem ? entry.caption : "");
  byId("viewer-tags").replaceChildren(...entry.tags.map(tagLink));
  byId("viewer-previous").ariaDisabled = position === 0;
  byId("viewer-next").ariaDisabled = position === results.entries.length - 1 && !results.hasMore;
  const moments = entry.moments.slice(0, MOMENTS_SHOWN).sort((a, b) => a.time_s - b.time_s);
  byId("viewer-moments").replaceChildren(...(moments.length > 1 ? moments.map(momentButton) : []));
  showCard(entry);
  const next = results.entries[position + 1]?.media;
  if (next?.medium === "image") element("img", { fetchPriority: "low", src: next.large });
}

function momentButton(card) {
  const button = element("button", { onclick: () => showCard(card) }, format.clock(card.time_s));
  button.dataset.id = card.id;
  return button;
}

function showCard(card) {
  showProblem(card.media ? "" : card.problem);
  stage.replaceChildren(...contentOf(card));
  for (const button of byId("viewer-moments").children) {
    button.ariaPressed = button.dataset.id === card.id;
  }
  const facts = [
    scoreOf(card),
    card.time_s !== null && ["Moment", format.clock(card.time_s)],
    card.taken_at !== null && ["Taken", format.dateAndTime(card.taken_at)],
    ["Key", card.name],
  ].filter(Boolean);
  byId("viewer-facts").replaceChildren(
    ...facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]),
  );
  byId("viewer-similar").href = urlOfSimilar(card);
  Object.assign(byId("viewer-file"), { href: card.media?.file ?? "", hidden: !card.media });
}

function showProblem(clause) {
  showText(byId("viewer-problem"), clause && format.sentence(clause));
}

function contentOf(card) {
  const { media } = card;
  if (!media) return card.problem ? [] : [element("p", { dir: "auto" }, card.caption)];
  if (media.medium === "image") return pictures(card);
  const player = element(media.medium, { controls: true, autoplay: true, playsInline: true });
  const giveUp = () => {
    if (!player.isConnected) return;
    const isVideo = media.medium === "video";
    const instead = isVideo ? "This is the frame that was found" : "Download it to listen";
    showProblem(`this browser cannot play the file. ${instead}`);
    stage.replaceChildren(...(isVideo ? pictures(card) : []));
  };
  player.onerror = giveUp;
  player.onloadedmetadata = () => player.videoWidth === 0 && giveUp(); // it could play the sound
  player.poster = media.thumbnail;
  player.src = `${media.file}#t=${card.time_s ?? 0}`;
  return [player];
}

/** Return the thumbnail, which is at hand, under the large picture that will cover it. */
function pictures(card) {
  const small = element("img", { alt: "", src: card.media.thumbnail });
  const large = element("img", { alt: card.caption || format.shortName(card) });
  large.onload = () => small.remove();
  large.onerror = () => large.isConnected && showProblem("the picture cannot be read");
  large.src = card.media.large;
  return [small, large];
}

async function step(by) {
  const wanted = position + by;
  while (wanted >= results.entries.length && results.hasMore) {
    await results.loadMore();
    if (results.error) return;
  }
  if (dialog.open && results.entries[wanted]) show(wanted);
}

byId("viewer-previous").onclick = () => step(-1);
byId("viewer-next").onclick = () => step(1);
byId("viewer-close").onclick = () => dialog.close();
dialog.onclick = (event) => event.target === dialog && dialog.close();

dialog.onclose = () => {
  if (dialog.open || !history.state?.isViewing) return;
  stage.replaceChildren();
  results.focus(position);
  history.back();
};

document.addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const isTaken = event.altKey || event.metaKey || event.target instanceof HTMLMediaElement;
  if (dialog.open && by && !isTaken) step(by);
});

let touchedX = null;
stage.addEventListener("touchstart", (event) => {
  const isSwipe = event.touches.length === 1 && !(event.target instanceof HTMLMediaElement);
  touchedX = isSwipe && visualViewport.scale === 1 ? event.touches[0].clientX : null;
});
stage.addEventListener("touchend", (event) => {
  const moved = touchedX === null ? 0 : event.changedTouches[0].clientX - touchedX;
  if (Math.abs(moved) > SWIPE_PIXELS) step(-Math.sign(moved));
});
