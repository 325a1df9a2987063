// The four tiles that sum up a run.

import { byId, code, element, pullRequestLink, setChildren } from "./dom.js";
import { ascii, branch, commit, number, shortened } from "./text.js";

/**
 * @template T
 * @param {string} title
 * @param {import("./api.js").List<T>} list
 * @param {(item: T) => [name: HTMLElement, note: string]} describe
 */
function tile(title, { total, first }, describe) {
  const items = first.map(describe).map(([name, note]) => element("li", "", name, element("span", "", note)));
  if (total > first.length) items.push(element("li", "meta", `and ${number(total - first.length)} more`));
  return element("div", "tile",
    element("h3", "", title, element("strong", "", number(total))),
    total ? element("ul", "", ...items) : element("p", "meta", "None"));
}

/** @param {import("./api.js").Summary} [summary] */
export function showSummary(summary) {
  setChildren(byId("summary"), !summary ? [] : [
    tile("Refs pushed", summary.refs, (push) => [code(branch(push.ref)), commit(push.commit)]),
    tile("Pull requests", summary.pull_requests, ({ url, repository }) =>
      [url ? pullRequestLink(url, url.replace(/^\w+:\/\//, "")) : code(repository), ""]),
    tile("Hosts reached", summary.hosts, ({ host, count }) => [code(ascii(host)), `×${number(count)}`]),
    tile("Refused", summary.refusals, ({ kind, target, count }) =>
      [code(kind === "connect" ? ascii(target) : shortened(target, 80)), `×${number(count)}`]),
  ]);
}
