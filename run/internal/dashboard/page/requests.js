// The waiting requests. Agents decide when these come, go and change, and must not be able to slip one
// under a click or a key that is meant for another. So:
//
//   - a card stands for one host of one run for good, and new cards go last;
//   - while the pointer is on the list, no card leaves or changes its size;
//   - a card that has ended keeps its place in the tab order, and stays while it has the focus;
//   - a card that has just appeared or moved takes no answer.

import * as api from "./api.js";
import { agentWords, byId, element, setChildren, setText, showFailure } from "./dom.js";
import { ago, ascii, counted, number } from "./text.js";

/** How long a card must have been still before it takes an answer, and how long it stays after its end. */
const settleTime = 1000;
const lingerTime = 3000;
/** Bounds the cards that have ended, which pile up under a resting pointer. */
const maxEnded = 200;

const list = byId("requests");
/** @type {Map<string, Card>} */
const cards = new Map();

class Card {
  /** @type {"waiting" | "sending" | "answered" | "gone"} */
  state = "waiting";
  endedAt = 0;
  settleTimer = 0;
  isSettled = false;
  meta = element("p", "meta");
  reason = element("div", "reason");
  result = element("p", "meta result");
  save = Object.assign(element("input", ""), { type: "checkbox" });

  /**
   * @param {api.HostRequest} request
   * @param {boolean} hasPolicy
   */
  constructor(request, hasPolicy) {
    this.request = request;
    const host = ascii(request.target);
    const subject = `${request.private ? "the private address " : ""}${host} for ${request.run}`;
    this.buttons = ["Deny", "Allow"].map((verb) => {
      const button = element("button", `button ${verb.toLowerCase()}`, verb);
      button.ariaLabel = `${verb} ${subject}`;
      button.onclick = () => this.answer(verb === "Allow");
      return button;
    });
    this.actions = element("div", "actions", hasPolicy && element("label", "", this.save, "Save to the policy"), ...this.buttons);
    this.save.onclick = () => this.state === "waiting";
    this.result.role = "status";
    this.node = element("li", request.private ? "request private" : "request",
      element("h3", "", element("code", "", host)),
      this.meta,
      this.result,
      request.private && element("p", "warning", element("strong", "", "PRIVATE"), "This machine or its network"),
      this.reason,
      this.actions);
  }

  /**
   * @param {api.HostRequest} request
   * @param {boolean} mayResize
   */
  update({ run, count, last, reason }, mayResize) {
    if (this.state === "gone") {
      this.setState("waiting", "");
      this.unsettle();
    }
    setText(this.meta, `${run} · ${counted(count, "try", "tries")} · ${ago(last)}`);
    if (mayResize) setChildren(this.reason, reason ? [agentWords(reason)] : []);
  }

  /**
   * @param {Card["state"]} state
   * @param {string} result takes the place of the line below the host, unless it is empty
   */
  setState(state, result) {
    this.node.dataset.state = this.state = state;
    this.meta.hidden = result !== "";
    this.endedAt = performance.now();
    setText(this.result, result);
    this.setSettled(this.isSettled);
  }

  /** @param {boolean} isSettled */
  setSettled(isSettled) {
    this.isSettled = isSettled;
    // Unlike disabled, this leaves the focus where it is.
    for (const button of this.buttons) button.ariaDisabled = String(!this.takesAnswer());
  }

  takesAnswer() {
    return this.isSettled && this.state === "waiting";
  }

  unsettle() {
    this.setSettled(false);
    clearTimeout(this.settleTimer);
    this.settleTimer = setTimeout(() => this.setSettled(true), settleTime);
  }

  /** @param {boolean} allow */
  async answer(allow) {
    if (!this.takesAnswer()) return;
    const save = this.save.checked;
    this.setState("sending", "Sending…");
    try {
      await api.answer(this.request, allow, save);
      this.setState("answered", `${allow ? "Allowed" : "Denied"} for this run${save ? ", and saved" : ""}`);
    } catch (error) {
      this.setState("waiting", "");
      showFailure(`${ascii(this.request.target)}: ${/** @type {Error} */ (error).message}`);
    }
  }

  position() {
    const { x, y } = this.actions.getBoundingClientRect();
    return `${Math.round(x)},${Math.round(y)}`;
  }
}

/**
 * Makes a change to the page, and unsettles each card whose buttons it has added or moved.
 * @param {() => void} change
 */
export function guardMoves(change) {
  const before = new Map([...cards.values()].map((card) => [card, card.position()]));
  change();
  const moved = [...cards.values()].filter((card) => card.position() !== before.get(card));
  for (const card of moved) card.unsettle();
}

/**
 * Call it within guardMoves.
 * @param {api.HostRequest[]} requests
 * @param {api.Run[]} runs
 */
export function showRequests(requests, runs) {
  const isAimedAt = list.matches(":hover");
  const runsByName = new Map(runs.map((run) => [run.name, run]));
  const waiting = new Set();
  for (const request of requests.toSorted((a, b) => Date.parse(a.first) - Date.parse(b.first))) {
    const run = runsByName.get(request.run);
    const key = `${request.run} ${run?.created} ${request.target}`;
    waiting.add(key);
    const isNew = !cards.has(key);
    if (isNew && cards.size < requests.length + maxEnded) {
      const card = new Card(request, Boolean(run?.policy));
      cards.set(key, card);
      list.append(card.node);
    }
    cards.get(key)?.update(request, isNew || !isAimedAt);
  }
  for (const [key, card] of cards) {
    if (waiting.has(key) || card.state === "sending") continue;
    if (card.state === "waiting") {
      card.setState("gone", "No longer waiting");
    } else if (!isAimedAt && !card.node.querySelector(":focus-visible") && performance.now() - card.endedAt > lingerTime) {
      card.node.remove();
      cards.delete(key);
    }
  }
  byId("no-requests").hidden = cards.size > 0;
  byId("waiting").hidden = requests.length === 0;
  setText(byId("waiting"), number(requests.length));
  setText(byId("waiting-words"), `${counted(requests.length, "request")} waiting`);
}
