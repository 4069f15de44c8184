// The token, and every request that carries it. It lives in this origin's storage and travels
// only in a header: a cookie would also go to any other port of this host.

const KEY = "sentinel-token";
/** The server speaks every 5 seconds, so a longer silence means that the link is gone. */
const SILENCE = 12_000;

export class Refusal extends Error {
  /** @param {number} status @param {string} message @param {string} remedy */
  constructor(status, message, remedy) {
    super(message);
    this.status = status;
    this.remedy = remedy;
  }
}

/** @returns {string | null} */
export function token() {
  return localStorage.getItem(KEY);
}

/** @param {string | null} value */
export function keepToken(value) {
  if (value === null) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, value);
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 * @param {string | null} [secret]
 * @returns {Promise<Response>}
 */
export async function request(path, options = {}, secret = token()) {
  const headers = { Authorization: `Bearer ${secret ?? ""}` };
  const response = await fetch(`.${path}`, { ...options, headers }).catch(() => {
    throw new Refusal(0, "Sentinel does not answer", "check that it is running, and try again");
  });
  if (response.ok) return response;
  const fault = await response.json().catch(() => ({}));
  throw new Refusal(response.status, fault.error ?? response.statusText, fault.remedy ?? "");
}

let lastEvent = "";

/**
 * Follows all events from the last that was seen, until the stream breaks or `stop` is aborted.
 * @param {AbortController} stop
 * @param {(event: string, data: { run_id?: string, text?: string }) => void} hear
 * @returns {Promise<void>}
 */
export async function follow(stop, hear) {
  const path = `/api/events?brief=true${lastEvent && `&after=${lastEvent}`}`;
  let watchdog = setTimeout(() => stop.abort(), SILENCE);
  const response = await request(path, { signal: stop.signal });
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader?.read(); read?.value; read = await reader?.read()) {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => stop.abort(), SILENCE);
    const frames = (rest + read.value).split("\n\n");
    rest = frames.pop() ?? "";
    for (const frame of frames) {
      lastEvent = /^id: (\d+)$/m.exec(frame)?.[1] ?? lastEvent;
      const data = /^data: (.*)$/m.exec(frame)?.[1] ?? "{}";
      hear(/^event: (.*)$/m.exec(frame)?.[1] ?? "", JSON.parse(data));
    }
  }
}
