// Calls to the daemon, and the shapes of its answers.

/**
 * @typedef {{name: string, state: "starting" | "running" | "exited", exit_code?: number, image: string,
 *   engine: string, workspace?: string, policy?: string, created: string, started?: string, ended?: string,
 *   waiting: number, problem?: string}} Run
 * @typedef {{run: string, target: string, private: boolean, reason?: string, count: number, first: string,
 *   last: string}} HostRequest
 * @typedef {{records: number, head: string, problem?: string}} Health
 * @typedef {{runs: Run[], requests: HostRequest[], log: Health}} Overview
 * @typedef {{seq: number, ts: string, occurred?: string, kind: string, outcome?: string, target?: string,
 *   reported_from_inside?: boolean, refs?: {name: string, new: string}[], more_refs?: number, argv?: string[],
 *   rule?: string, detail?: string, user?: string, exit_code?: number}} AuditRecord
 * @typedef {{records: AuditRecord[], older: boolean}} RecordPage
 */
/**
 * @template T
 * @typedef {{total: number, first: T[]}} List
 */
/**
 * @typedef {{refs: List<{ref: string, commit: string}>, pull_requests: List<{repository: string, url?: string}>,
 *   hosts: List<{host: string, count: number}>, refusals: List<{kind: string, target: string, count: number}>}} Summary
 */

/** Three missed heartbeats mean that the connection is dead. */
const silenceLimit = 15_000;

/** Refusal is the daemon's no. Any other error means that it was not reached. */
export class Refusal extends Error {}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function send(path, options) {
  // sessionStorage lasts through a reload, and no other tab on a forwarded port can read it.
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const response = await fetch(path, { ...options, headers, credentials: "omit" });
  if (!response.ok) throw new Refusal((await response.text()).trim());
  return response;
}

/** @param {string} path */
const get = async (path) => (await send(path)).json();

/** @type {(path: string, value?: unknown) => Promise<any>} */
const post = async (path, value) => (await send(path, { method: "POST", body: JSON.stringify(value) })).json();

export const isPaired = () => sessionStorage.getItem("token") !== null;

/** @param {string} code */
export async function pair(code) {
  sessionStorage.setItem("token", await post("/pair", code));
}

/** @type {(run: Run) => Promise<Summary>} */
export const summary = (run) => get(`/api/runs/${run.name}/summary`);

/** @type {(run: Run, filter: string, before?: number) => Promise<RecordPage>} */
export const records = (run, filter, before = 0) => get(`/api/runs/${run.name}/records?filter=${filter}&before=${before}`);

/** @type {(request: HostRequest, allow: boolean, save: boolean) => Promise<void>} */
export const answer = ({ run, target }, allow, save) => post(`/api/runs/${run}/answers`, { target, allow, save });

/** @type {(run: Run) => Promise<void>} */
export const stop = (run) => post(`/api/runs/${run.name}/stop`);

/**
 * Passes on each overview, until the connection ends or falls silent.
 * @param {(overview: Overview) => void} show
 */
export async function watch(show) {
  const connection = new AbortController();
  const watchdog = () => setTimeout(() => connection.abort(), silenceLimit);
  let timer = watchdog();
  try {
    const response = await send("/api/live", { method: "POST", signal: connection.signal });
    const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
      clearTimeout(timer);
      timer = watchdog();
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop() ?? "";
      const newest = lines.pop();
      if (newest) show(JSON.parse(newest));
    }
  } finally {
    connection.abort();
  }
}
