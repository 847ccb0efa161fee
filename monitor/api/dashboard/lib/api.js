// Calls to the daemon. Addresses are relative, so they follow the page behind any path prefix.

const TOKEN_KEY = `trainmon token ${location.pathname}`;
const PAGE_SIZE = 1000;
// A dead tunnel may never answer, and a pending action has to end.
const TIMEOUT_MS = 30_000;

export class ApiError extends Error {
  /** `status` is 0 if no answer came. */
  constructor(status, message, { ownerOnly = false } = {}) {
    super(message);
    this.status = status;
    this.ownerOnly = ownerOnly;
  }
}

export const token = {
  get: () => localStorage.getItem(TOKEN_KEY),
  set: (value) => localStorage.setItem(TOKEN_KEY, value),
  forget: () => localStorage.removeItem(TOKEN_KEY),
  /** Calls back when another tab signs in or out. */
  watch: (onChange) => addEventListener("storage", ({ key }) => key === TOKEN_KEY && onChange()),
};

/** Gives the raw response; throws an ApiError unless it is a success. */
export async function request(path, { query = {}, ...options } = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => [name, value]),
  );
  const url = `api/v1/${path}${pairs.length ? `?${new URLSearchParams(pairs)}` : ""}`;
  const response = await send(url, options);
  if (response.ok) return response;
  const ownerOnly = response.headers.get("www-authenticate")?.includes('realm="owner"');
  throw new ApiError(response.status, await problemIn(response), { ownerOnly });
}

function send(url, { headers = {}, signal = AbortSignal.timeout(TIMEOUT_MS), ...options } = {}) {
  if (token.get()) {
    // A header holds bytes, and the daemon compares the token's UTF-8.
    const bytes = new TextEncoder().encode(token.get());
    headers.authorization = `Bearer ${String.fromCharCode(...bytes)}`;
  }
  return fetch(url, { headers, signal, ...options }).catch(noAnswer);
}

export const get = async (path, query) => (await request(path, { query })).json().catch(noAnswer);

/** Why the daemon could not tell of a failure now, or null if it could. */
export async function healthProblem() {
  const response = await send("healthz");
  return response.ok ? null : problemIn(response);
}

export const remove = (path) => request(path, { method: "DELETE" });

export const post = (path, body = {}) =>
  request(path, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(body),
  });

/** Follows a paged route to its end. `field` names the list in the answer. */
export async function getAll(path, field, query) {
  const items = [];
  let after = query.after;
  do {
    const page = await get(path, { ...query, after, limit: PAGE_SIZE });
    items.push(...page[field]);
    after = page.next;
  } while (after !== null);
  return items;
}

function noAnswer() {
  throw new ApiError(0, "The daemon does not answer.");
}

async function problemIn(response) {
  const { detail } = await response.json().catch(() => ({}));
  if (Array.isArray(detail)) return detail.map((problem) => problem.msg).join("; ");
  return detail ?? `The answer was HTTP ${response.status}.`;
}
