// The search box and the filters. They only ever change the URL, and show what it says.

import { call } from "./api.js";
import { byId, element, showText } from "./dom.js";
import * as format from "./format.js";
import { urlOfSubject, urlWith, urlWithTag } from "./query.js";
import { status } from "./status.js";

const sentence = byId("sentence");
let exampleFor = null; // the query whose picture the box shows

/** Listen to the user. `go` takes the URL of a search. */
export function connectControls(go) {
  byId("search").onsubmit = (event) => {
    event.preventDefault();
    const q = sentence.value.trim();
    go(q || byId("example").hidden ? urlOfSubject({ q }) : urlWith({}));
    if (matchMedia("(pointer: coarse)").matches) sentence.blur(); // its keyboard covers the hits
  };
  byId("example-clear").onclick = () => {
    go(urlOfSubject({}));
    sentence.focus();
  };
  connectFilters(go);
  connectFiles(go);
}

function connectFilters(go) {
  byId("filters-toggle").onclick = ({ currentTarget }) => {
    byId("filters").hidden = !byId("filters").hidden;
    currentTarget.ariaExpanded = !byId("filters").hidden;
  };
  const addTag = (event) => {
    event.preventDefault();
    if (byId("tag").value) go(urlWithTag(byId("tag").value));
    byId("tag").value = "";
  };
  byId("tag-form").onsubmit = addTag;
  byId("tag").onchange = addTag;
  for (const name of ["from", "to"]) {
    // A year that is being typed passes through 0002, 0020 and 0202.
    byId(name).onchange = ({ target }) =>
      target.value.startsWith("0") || go(urlWith({ [name]: target.value }));
  }
  byId("table").onchange = ({ target }) =>
    go(urlWith({ target: target.selectedIndex ? target.value : "" }));
}

function connectFiles(go) {
  async function searchWith(file) {
    try {
      if (file.size > status.upload_bytes) {
        const most = `${status.upload_bytes / 2 ** 20} MiB`;
        throw new Error(`the file is ${format.bytes(file.size)}, and the limit is ${most}`);
      }
      const { upload } = await call("/api/uploads", { method: "POST", body: file });
      go(urlOfSubject({ upload, name: file.name }));
    } catch (error) {
      showText(byId("refused"), `Cannot search with ${file.name}. ${format.sentence(error.message)}`);
      scrollTo(0, 0);
    }
  }

  byId("choose").onclick = () => byId("file").click();
  byId("file").onchange = ({ target }) => {
    if (target.files.length) searchWith(target.files[0]);
    target.value = "";
  };
  document.addEventListener("paste", (event) => {
    if (!event.clipboardData.files.length) return;
    event.preventDefault();
    searchWith(event.clipboardData.files[0]);
  });
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    byId("drop-zone").hidden = false;
  });
  document.addEventListener("dragleave", (event) => {
    if (!event.relatedTarget) byId("drop-zone").hidden = true;
  });
  document.addEventListener("drop", (event) => {
    byId("drop-zone").hidden = true;
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    searchWith(event.dataTransfer.files[0]);
  });
}

/** Make the controls say what `query` does. */
export function showQuery(query) {
  sentence.value = query.get("q") ?? "";
  byId("table").value = query.get("target") ?? byId("table").options[0]?.value;
  const tags = query.getAll("tag");
  const chips = tags.map((tag) => chip(tag, { tag: tags.filter((other) => other !== tag) }));
  for (const name of ["from", "to"]) {
    const day = query.get(name) ?? "";
    if (byId(name).value !== day) byId(name).value = day;
    if (day) chips.push(chip(`${name} ${day}`, { [name]: "" }));
  }
  byId("chips").replaceChildren(...chips);
  byId("chips").hidden = !chips.length;
  showExample(query);
}

function chip(text, changes) {
  const ariaLabel = `Remove the filter ${text}`;
  return element("a", { className: "button chosen", href: urlWith(changes), ariaLabel }, text);
}

/** Show the picture or the stored item that is being searched with. */
async function showExample(query) {
  const [upload, like] = [query.get("upload"), query.get("like")];
  const picture = byId("example-picture");
  exampleFor = query;
  byId("example").hidden = !upload && !like;
  byId("example-name").textContent = like ? "More like this" : (query.get("name") ?? "");
  picture.hidden = true;
  picture.removeAttribute("src");
  picture.onload = () => (picture.hidden = false);
  if (like) {
    const modality = new URLSearchParams({ modality: query.get("modality") ?? "" });
    const card = await call(`/items/${encodeURIComponent(like)}?${modality}`).catch(() => null);
    if (!card || exampleFor !== query) return;
    byId("example-name").textContent = `Like ${format.shortName(card)}`;
    if (card.media?.thumbnail) picture.src = card.media.thumbnail;
  } else if (upload) {
    picture.src = `/uploads/${encodeURIComponent(upload)}`;
  }
}

/** Offer what this collection can be searched with, and in. */
export function showCollection({ tables, query_media: media }, query) {
  const accepted = ["image", "audio"].filter((medium) => media.includes(medium));
  byId("choose").hidden = !accepted.length;
  byId("file").accept = [...accepted.map((medium) => `${medium}/*`), ".heic"].join();
  const names = tables.map((table) => table.name);
  const choice = byId("table");
  if (names.join() !== [...choice.options].map((option) => option.value).join()) {
    choice.replaceChildren(...names.map((name) => new Option(name, name)));
    choice.value = query.get("target") ?? names[0];
  }
  byId("table-choice").hidden = names.length < 2;
}
