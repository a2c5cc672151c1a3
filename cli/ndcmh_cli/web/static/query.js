// A search, which is all in the URL: q, upload or like; tag, from, to and target.

const SUBJECT = ["q", "upload", "name", "like", "modality"];

export const currentQuery = () => new URLSearchParams(location.search);

export const hasSubject = (query) => ["q", "upload", "like"].some((name) => query.get(name));

export const hasFilter = (query) => ["tag", "from", "to"].some((name) => query.get(name));

/** Return the URL of the current search with these changes. An empty value removes a name. */
export function urlWith(changes) {
  const query = currentQuery();
  for (const [name, values] of Object.entries(changes)) {
    query.delete(name);
    for (const value of new Set([values].flat())) {
      if (value) query.append(name, value);
    }
  }
  query.sort();
  return query.size ? `/?${query}` : "/";
}

/** Return the URL that searches for something else, under the same filters. */
export const urlOfSubject = (subject) =>
  urlWith({ ...Object.fromEntries(SUBJECT.map((name) => [name, ""])), ...subject });

export const urlOfSimilar = (card) => urlOfSubject({ like: card.id, modality: card.modality });

export const urlWithTag = (tag) => urlWith({ tag: [...currentQuery().getAll("tag"), tag] });

export const urlWithoutFilters = () => urlWith({ tag: "", from: "", to: "" });

/** Return the server's address for some of a query's hits. Dates are the browser's own days. */
export function searchPath(query, offset, count) {
  const asked = new URLSearchParams([...query, ["offset", offset], ["count", count]]);
  if (query.get("from")) asked.set("since", midnight(query.get("from"), 0));
  if (query.get("to")) asked.set("before", midnight(query.get("to"), 1));
  return `/api/search?${asked}`;
}

function midnight(day, daysLater) {
  const date = new Date(`${day}T00:00`);
  return date.setDate(date.getDate() + daysLater) / 1000;
}
