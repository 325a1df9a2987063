// The Stop button and its confirmation.

import * as api from "./api.js";
import { byId, setText, showFailure } from "./dom.js";

const button = byId("stop");
const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
/** @type {Set<string>} */
const stopping = new Set();
let shownLaunch = "";

export const closeConfirmation = () => dialog.close();

/** @param {api.Run} [run] the selected one */
export function showStop(run) {
  const launch = run && run.state !== "exited" ? `${run.name} ${run.created} ${run.started}` : "";
  // A confirmation holds only for the launch that it was asked about.
  if (launch !== shownLaunch) dialog.close();
  shownLaunch = launch;
  if (!launch && document.activeElement === button) byId("run-name").focus({ preventScroll: true });
  button.hidden = !launch;
  if (!run) return;
  setText(button, stopping.has(launch) ? "Stopping…" : "Stop…");
  button.ariaDisabled = String(stopping.has(launch));
  setText(byId("confirm-title"), `Stop ${run.name}?`);
  byId("confirm-yes").onclick = async () => {
    dialog.close();
    stopping.add(launch);
    showStop(run);
    await api.stop(run).catch((error) => showFailure(`Stopping ${run.name}: ${error.message}`));
    stopping.delete(launch);
  };
}

button.onclick = () => stopping.has(shownLaunch) || dialog.showModal();
byId("confirm-no").onclick = closeConfirmation;
