// Talks to the daemon. Paths are relative, so the page also works behind a proxy's prefix.

const TOKEN_KEY = "warmlane-token";
const TIMEOUT_MS = 25_000;

export class Problem extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** Kept for this tab only. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

export async function request(method, path, body) {
  const headers = new Headers();
  if (token.get()) headers.set("Authorization", `Bearer ${token.get()}`);
  if (body) headers.set("Content-Type", "application/json");
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(path, { method, headers, body: JSON.stringify(body), signal });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `HTTP ${response.status}` }));
  throw new Problem(response.status, problem.detail);
}

export async function get(path, query = {}) {
  return (await request("GET", `${path}?${new URLSearchParams(query)}`)).json();
}
