// The list of runs, and the heading of the selected one.

import { byId, element, setChildren, setText } from "./dom.js";
import { showStop } from "./stop.js";
import { ago, capital, number } from "./text.js";
import { showActivity } from "./timeline.js";

/** @typedef {import("./api.js").Run} Run */

/**
 * @param {Run} run
 * @returns {[tone: string, words: string]}
 */
function stateOf({ state, exit_code }) {
  if (state !== "exited") return [state === "running" ? "good" : "warn", capital(state)];
  if (exit_code === undefined) return ["warn", "Exited"];
  return [exit_code === 0 ? "" : "bad", `Exited (${exit_code})`];
}

/** @type {(run: Run, isSelected: boolean) => HTMLElement} */
function listItem(run, isSelected) {
  const [tone, words] = stateOf(run);
  const button = element("button", "",
    element("strong", "", run.name),
    run.waiting > 0 && element("span", "count", number(run.waiting), element("span", "unseen", " waiting")),
    element("span", `status ${tone}`, words, run.problem && element("em", "", "Problem")));
  button.value = button.title = run.name;
  button.ariaCurrent = String(isSelected);
  return element("li", "", button);
}

/** @param {Run} run */
function showHeading(run) {
  const [tone, words] = stateOf(run);
  setText(byId("run-name"), run.name);
  setText(byId("run-state"), `${words} · ${run.ended ? ago(run.ended) : `started ${ago(run.started ?? run.created)}`}`);
  byId("run-state").className = `status ${tone}`;
  const facts = Object.entries({ Image: run.image, Engine: run.engine, Workspace: run.workspace, Policy: run.policy });
  setChildren(byId("facts"), facts.filter(([, value]) => value).map(([name, value]) =>
    element("div", "", element("dt", "", name), element("dd", "", value))));
  byId("problem").hidden = !run.problem;
  setText(byId("problem"), capital(run.problem ?? ""));
}

/** @type {(runs: Run[], log: import("./api.js").Health) => void} */
export function showRuns(runs, log) {
  const list = byId("runs");
  const selected = runs.find((run) => run.name === sessionStorage.getItem("run")) ?? runs.at(0);
  setChildren(list, runs.map((run) => listItem(run, run === selected)));
  for (const button of list.querySelectorAll("button")) {
    button.onclick = () => {
      sessionStorage.setItem("run", button.value);
      showRuns(runs, log);
    };
  }
  byId("run").hidden = !selected;
  byId("no-runs").hidden = Boolean(selected);
  showStop(selected);
  if (!selected) return;
  sessionStorage.setItem("run", selected.name); // a newer run must not take its place
  showHeading(selected);
  showActivity(selected, `${log.head} ${log.problem}`);
}
