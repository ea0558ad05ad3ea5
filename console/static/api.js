// The console's HTTP API.

const PATIENCE = 30_000;

export class Refusal extends Error {
  /** The status is 0 when no answer came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A list in the query repeats its name. */
export function address(path, query = {}) {
  const given = Object.entries(query).flatMap(([name, values]) =>
    [values].flat().map((value) => [name, value]),
  );
  return `api/${path}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
}

export async function request(method, url, body) {
  let response, text;
  try {
    response = await fetch(url, {
      method,
      headers: body && { "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(PATIENCE),
    });
    text = await response.text();
  } catch {
    throw new Refusal(0, "The console does not answer.");
  }
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const answer = isJson && text ? JSON.parse(text) : null;
  if (response.ok) return answer;
  throw new Refusal(response.status, answer?.detail ?? `The console answered ${response.status}.`);
}
