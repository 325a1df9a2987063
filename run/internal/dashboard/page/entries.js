// Turns records into the timeline's entries.

import { agentWords, code, element, icon, pullRequestLink } from "./dom.js";
import { ascii, branch, calendar, capital, clock, commit, number, shortened } from "./text.js";

/** @typedef {import("./api.js").AuditRecord} AuditRecord */

/**
 * For each kind: its noun, its icon, and its title when nothing went wrong.
 * @type {Record<string, string[]>}
 */
const kinds = {
  launch: ["Launch", "start", "Started"],
  end: ["Run", "end", "Ended"],
  exec: ["Command", "command", "Ran"],
  fetch: ["Fetch", "down", "Fetched"],
  push: ["Push", "up", "Pushed"],
  lfs: ["LFS transfer", "file", "LFS transfer"],
  connect: ["Connection", "host", "Connected to"],
  request: ["Request", "host", "Requested"],
  dbus: ["D-Bus call", "command", "D-Bus call"],
  forge: ["Forge call", "pull", "Forge call"],
  denial: ["Command", "command", "Ran"],
  ask: ["Request", "ask", "Asked for"],
  answer: ["Answer", "yes", "Allowed"],
  policy: ["Policy edit", "file", "Policy changed"],
};

/** Agents repeat these, often by the thousand. */
const repeatable = new Set(["connect", "request", "fetch", "lfs", "denial"]);

/** @param {AuditRecord} r */
const opensPullRequest = (r) => r.kind === "forge" && r.outcome === "accepted" && r.argv?.join(" ") === "pr create";

/**
 * @param {AuditRecord} r
 * @returns {[title: string, icon: string, tone: string]}
 */
function headline(r) {
  const [noun, symbol, done] = kinds[r.kind] ?? [capital(r.kind), "file", capital(r.kind)];
  if (r.kind === "answer") return r.outcome === "allowed" ? [done, symbol, "good"] : ["Denied", "refused", "bad"];
  if (r.outcome === "refused") return [`${r.kind === "connect" ? "Host" : noun} refused`, "refused", "bad"];
  if (r.outcome === "failed") return [`${noun} failed`, "failed", "warn"];
  if (r.outcome === "unknown") return [`${noun} with an unknown result`, "failed", "warn"];
  if (r.exit_code !== undefined) return [`Exited with code ${r.exit_code}`, symbol, r.exit_code ? "bad" : ""];
  if (opensPullRequest(r)) return ["Opened a pull request", symbol, "accent"];
  if (r.kind === "push") return r.outcome === "accepted" ? [done, symbol, "good"] : ["Push sent upstream", symbol, ""];
  return [done, symbol, r.kind === "ask" ? "warn" : ""];
}

/**
 * Leaves out the path of an allowed request, so that all those to one service make one entry.
 * @param {AuditRecord} r
 */
function targetOf({ kind, outcome, target }) {
  return ascii((kind === "request" && outcome === "allowed" && target?.match(/:\/\/([^/]+)/)?.[1]) || target);
}

/** @type {(r: AuditRecord, count: number) => HTMLElement} */
function entry(r, count) {
  const [title, symbol, tone] = headline(r);
  const url = opensPullRequest(r) && r.detail;
  const refs = r.refs?.map((ref) => `${branch(ref.name)} (${commit(ref.new)})`).join(", ");
  const subject = refs ? refs + (r.more_refs ? ` and ${number(r.more_refs)} more` : "") : r.kind !== "launch" && r.argv?.join(" ");
  const notes = url ? [] : [
    subject && targetOf(r),
    r.kind !== "ask" && r.detail,
    r.rule && `rule ${r.rule}`,
    r.user && `by ${r.user}`,
    r.kind !== "ask" && r.reported_from_inside && "reported from inside the container",
  ].filter(Boolean).map((note) => element("span", "", String(note)));
  const at = r.occurred ?? r.ts;
  return element("li", `entry ${tone}`,
    icon(symbol),
    element("div", "",
      Object.assign(element("time", "", clock.format(new Date(at))), { dateTime: at, title: `Record ${r.seq}` }),
      element("p", "", element("strong", "", title), " ", url ? pullRequestLink(url) : code(subject ? shortened(subject) : targetOf(r)), " ",
        count > 1 && element("span", "times", `×${number(count)}`)),
      notes.length > 0 && element("p", "meta", ...notes),
      r.kind === "ask" && r.detail && agentWords(r.detail)));
}

/**
 * Records that repeat between two other events make one entry, at the time of the newest.
 * @param {AuditRecord[]} records the newest first
 */
export function entries(records) {
  /** @type {{record: AuditRecord, count: number, newDay: string | false}[]} */
  const groups = [];
  /** @type {Map<string, {count: number}>} */
  const open = new Map();
  let lastDay = calendar.format(new Date());
  for (const record of records) {
    const day = calendar.format(new Date(record.occurred ?? record.ts));
    const newDay = day !== lastDay && day;
    lastDay = day;
    if (newDay || !repeatable.has(record.kind)) open.clear();
    const key = JSON.stringify([record.kind, record.outcome, targetOf(record), record.argv, record.rule, record.detail]);
    const group = open.get(key);
    if (group) group.count++;
    else open.set(key, groups[groups.push({ record, count: 1, newDay }) - 1]);
  }
  return groups.flatMap(({ record, count, newDay }) => [...(newDay ? [element("li", "day label", newDay)] : []), entry(record, count)]);
}
