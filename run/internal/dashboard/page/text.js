// Turns values into words.

/** Controls, direction marks, invisible characters, and every space but the plain one. */
const unprintable = /(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;

/** @param {string} character */
const spell = (character) => (character === "\n" ? "\\n" : `\\u{${character.codePointAt(0)?.toString(16)}}`);

/**
 * Spells out what doesn't print, so that no text can hide or reorder another.
 * @param {string} text
 */
export const visible = (text) => text.replace(unprintable, spell);

/**
 * Spells out all but ASCII, so that no host can pass for another.
 * @param {string} [text]
 */
export const ascii = (text = "") => text.replace(/[^ -~]/gu, spell);

/**
 * Cuts a command line, which can fill pages. Not for a host, whose end says whose it is.
 * @param {string} text
 */
export const shortened = (text, limit = 400) => (text.length > limit ? `${text.slice(0, limit)}…` : text);

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {number} n */
export const number = (n) => n.toLocaleString("en");

/** @type {(n: number, one: string, many?: string) => string} */
export const counted = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;

/** @param {string} ref */
export const branch = (ref) => ref.replace(/^refs\/heads\/(?!refs\/)/, "");

/** @param {string} id */
export const commit = (id) => (/^0+$/.test(id) ? "deleted" : id.slice(0, 7));

/** @param {string} time */
export function ago(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 60 / 24)} days ago`;
}

export const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
export const calendar = new Intl.DateTimeFormat("en", { dateStyle: "full" });
