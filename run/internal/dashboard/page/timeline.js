// Loads the selected run's timeline and summary. The timeline follows the newest records, but holds
// still while the owner reads further down.

import * as api from "./api.js";
import { byId, setChildren, setText, showFailure } from "./dom.js";
import { entries } from "./entries.js";
import { guardMoves } from "./requests.js";
import { showSummary } from "./summary.js";

/**
 * One run under one filter. An answer that arrives for an earlier view is dropped.
 * @typedef {object} View
 * @property {api.Run} run
 * @property {string} filter
 * @property {api.RecordPage} [shown]
 * @property {api.RecordPage} [newest] may be ahead of shown
 * @property {string} [loadedAt] the log's state when newest was asked for
 * @property {boolean} [isLoading]
 * @property {boolean} [hasOlder] whether the owner has loaded older records
 */

const list = byId("timeline");
/** @type {View | undefined} */
let view;
let logState = "";

/** @type {(page: api.RecordPage | undefined, emptyText?: string) => void} */
function draw(page, emptyText = "This run has no such records.") {
  setChildren(list, entries(page?.records ?? []));
  byId("no-records").hidden = Boolean(page?.records.length);
  setText(byId("no-records"), emptyText);
  byId("older").hidden = !page?.older;
  byId("newer").hidden = true;
}

/** Shows the newest records, or offers them to an owner who is reading. */
function follow() {
  if (!view?.newest || view.newest === view.shown) return;
  const isReading = view.hasOlder || list.getBoundingClientRect().top < 0 || list.querySelector(":focus-visible");
  if (view.shown && isReading) byId("newer").hidden = view.newest.records[0]?.seq === view.shown.records[0]?.seq;
  else draw((view.shown = view.newest));
}

/** Has one load under way at most, and none for a tab that nobody sees. */
async function load() {
  const mine = view;
  if (!mine || mine.isLoading || mine.loadedAt === logState || document.hidden) return;
  mine.isLoading = true;
  mine.loadedAt = logState;
  try {
    const [page, summary] = await Promise.all([api.records(mine.run, mine.filter), api.summary(mine.run)]);
    if (mine !== view) return;
    mine.newest = page;
    guardMoves(() => {
      follow();
      showSummary(summary);
    });
  } catch (error) {
    if (mine !== view) return;
    mine.loadedAt = mine.shown = mine.newest = undefined; // the next overview tries again
    guardMoves(() => {
      draw(undefined, `The records can't be read: ${/** @type {Error} */ (error).message}`);
      showSummary();
    });
    return;
  } finally {
    mine.isLoading = false;
  }
  load();
}

/**
 * @param {api.Run} run
 * @param {string} state changes whenever the log does
 */
export function showActivity(run, state) {
  const filter = /** @type {HTMLInputElement} */ (byId("filters").querySelector(":checked")).value;
  if (run.name !== view?.run.name || run.created !== view.run.created) {
    view = { run, filter };
    draw(undefined, "Loading…");
    showSummary();
  } else if (filter !== view.filter) {
    view = { run, filter };
  }
  logState = state;
  load();
}

byId("older").onclick = async () => {
  const mine = view;
  const shown = mine?.shown;
  if (!mine || !shown) return;
  mine.hasOlder = true;
  try {
    const page = await api.records(mine.run, mine.filter, shown.records.at(-1)?.seq);
    if (mine !== view || mine.shown !== shown) return;
    draw((mine.shown = { records: [...shown.records, ...page.records], older: page.older }));
    // The button has gone, and the focus must not fall back to the page's top.
    if (!page.older) list.focus({ preventScroll: true });
    follow();
  } catch (error) {
    showFailure(`Loading older records: ${/** @type {Error} */ (error).message}`);
  }
};

byId("newer").onclick = () => {
  if (!view) return;
  view.hasOlder = false;
  draw((view.shown = view.newest));
  byId("timeline-title").focus();
};

byId("filters").onchange = () => view && showActivity(view.run, logState);
addEventListener("scroll", follow);
document.addEventListener("visibilitychange", load);
