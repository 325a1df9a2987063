// Pairs the page, keeps it connected, and says what to do when it can't be.

import * as api from "./api.js";
import { byId, element, setText } from "./dom.js";
import { guardMoves, showRequests } from "./requests.js";
import { showRuns } from "./runs.js";
import { closeConfirmation } from "./stop.js";
import { capital, counted, number } from "./text.js";

const retryDelay = 2000;
const newLink = "Run this in a terminal, and open the link that it prints.";

/** @type {(id: string, tone: string, text: string) => void} */
function setStatus(id, tone, text) {
  byId(id).className = `status ${tone}`;
  setText(byId(id), text);
}

/** @param {api.Health} health */
function showHealth({ records, head, problem }) {
  setStatus("chain", problem ? "bad" : "good", problem ? "Log failed its check" : "Log intact");
  if (!problem) byId("chain").append(element("span", "", `· ${counted(records, "record")}`));
  byId("chain").title = `Head: ${head}`;
  byId("broken").hidden = !problem;
  setText(byId("broken-text"), capital(problem ?? ""));
}

/** @param {api.Overview} overview */
function showBoard({ runs, requests, log }) {
  guardMoves(() => {
    byId("notice").hidden = true;
    byId("board").hidden = byId("chain").hidden = false;
    setStatus("connection", "good", "Live");
    showHealth(log);
    showRuns(runs, log);
    showRequests(requests, runs);
  });
  document.title = `${requests.length ? `(${number(requests.length)}) ` : ""}${log.problem ? "Log failed · " : ""}imgtool`;
}

/**
 * Takes the board's place, so that nothing stale is left to look live.
 * @type {(title: string, text: string) => void}
 */
function showNotice(title, text) {
  closeConfirmation();
  byId("board").hidden = byId("chain").hidden = true;
  byId("notice").hidden = false;
  setText(byId("notice-title"), title);
  setText(byId("notice-text"), text);
  setStatus("connection", "bad", "Not connected");
  document.title = "Not connected · imgtool";
}

const pairCode = () => new URLSearchParams(location.hash.slice(1)).get("pair");

async function connect() {
  const code = pairCode();
  history.replaceState(null, "", "/");
  try {
    if (code) await api.pair(code);
  } catch (error) {
    const why = error instanceof api.Refusal ? capital(error.message) : "The daemon does not answer";
    if (!api.isPaired()) return showNotice(why, `A link works once, within 5 minutes. ${newLink}`);
  }
  if (!api.isPaired()) return showNotice("This tab is not paired", newLink);
  for (;;) {
    const error = await api.watch(showBoard).catch((error) => error);
    if (error instanceof api.Refusal) return showNotice("The daemon has restarted", `It no longer knows this tab. ${newLink}`);
    showNotice("The daemon does not answer", "This page keeps trying. If the daemon has stopped or restarted, " +
      "run this in a terminal, and open the link that it prints.");
    await new Promise((resolve) => setTimeout(resolve, retryDelay));
  }
}

// A new link differs only in its fragment, for which the browser loads nothing.
addEventListener("hashchange", () => pairCode() && location.reload());
byId("skip").onclick = () => byId("runs-title").focus();
connect();
