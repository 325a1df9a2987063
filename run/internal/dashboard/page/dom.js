// Builds and updates elements. Every string becomes a text node, by way of visible.

import { visible } from "./text.js";

/** @typedef {Node | string | false | undefined} Child */

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children) {
    if (child) made.append(typeof child === "string" ? visible(child) : child);
  }
  return made;
}

/**
 * Leaves alone a text that is already right, so that it stays selected and is not read out again.
 * @param {Element} target
 * @param {string} text
 */
export function setText(target, text) {
  text = visible(text);
  if (target.textContent !== text) target.textContent = text;
}

/**
 * Gives parent these children. One that looks the same as before stays in place. A link or a button that
 * is replaced passes the focus to its successor.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function setChildren(parent, children) {
  const focused = parent.querySelector(":focus");
  const present = new Map([...parent.children].map((child) => [child.outerHTML, child]));
  const wanted = children.map((child) => {
    const markup = child.outerHTML;
    const like = present.get(markup);
    present.delete(markup);
    return like ?? child;
  });
  const kept = new Set(wanted);
  for (const child of [...parent.children]) {
    if (!kept.has(child)) child.remove();
  }
  wanted.forEach((child, i) => {
    if (parent.children[i] !== child) parent.insertBefore(child, parent.children[i] ?? null);
  });
  if (!focused || focused === document.activeElement) return;
  const nameOf = (/** @type {Element} */ control) => control.getAttribute("href") ?? control.getAttribute("value");
  const successor = [...parent.querySelectorAll("a, button")].find((control) => nameOf(control) === nameOf(focused));
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}

/** @param {string} name */
export function icon(name) {
  const { content } = /** @type {HTMLTemplateElement} */ (byId("icons"));
  const holder = element("span", "icon", content.querySelector(`[data-name=${name}]`)?.cloneNode(true));
  holder.ariaHidden = "true";
  return holder;
}

/** @param {string} [text] */
export const code = (text) => element("code", "", text);

/** @param {string} reason */
export const agentWords = (reason) =>
  element("figure", "words", element("figcaption", "", "The agent says"), element("blockquote", "", reason));

/**
 * The page's only link. Anything but an http or https URL stays text.
 * @param {string} url as the forge gave it
 * @param {string} [label]
 */
export function pullRequestLink(url, label = url) {
  if (!/^https?:\/\/[!-~]+$/.test(url)) return code(url);
  return Object.assign(element("a", "", label), { href: url, target: "_blank", rel: "noreferrer" });
}

/** @param {string} message stays until it is dismissed */
export function showFailure(message) {
  byId("failure").hidden = false;
  setText(byId("failure-text"), message);
}

byId("dismiss").onclick = () => (byId("failure").hidden = true);
