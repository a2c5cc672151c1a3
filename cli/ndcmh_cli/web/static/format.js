// Numbers, sizes, times and names in words.

const NOUNS = { image: "picture", text: "text", audio: "sound" };

export const number = (value) => value.toLocaleString("en");

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const nounOf = (medium) => NOUNS[medium] ?? "item";

export function bytes(size) {
  if (size < 1000) return `${size} B`;
  return size < 999_950 ? `${(size / 1e3).toFixed(1)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

/** A place in a video, such as 1:05. */
export function clock(seconds) {
  const written = new Date(1000 * seconds).toJSON()?.slice(11, 19) ?? "";
  return written.replace(/^0(0:0?)?/, "");
}

export function timeLeft(seconds) {
  if (seconds < 55) return `about ${5 * Math.ceil(seconds / 5)} s left`;
  const minutes = Math.round(seconds / 60);
  return minutes < 100 ? `about ${minutes} min left` : `about ${Math.round(minutes / 60)} h left`;
}

export const dateAndTime = (seconds) =>
  new Date(1000 * seconds).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** The server's messages are clauses. */
export const sentence = (clause) =>
  clause.charAt(0).toUpperCase() + clause.slice(1).replace(/\.?$/, ".");

export const shortName = (card) => card.name.split("/").at(-1) || card.name;
