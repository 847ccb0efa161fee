// Keeps a page's view in its address, so that a reload, a shared link or Back shows the same.

const SCROLLS_KEY = `trainmon scrolls ${location.pathname}`;
const REMEMBERED_SCROLLS = 100;

function split() {
  const [, path, query = ""] = location.hash.match(/^#?([^?]*)(?:\?(.*))?$/s);
  return [path || "/", new URLSearchParams(query)];
}

export const address = {
  path: () => split()[0],
  get: (name) => split()[1].get(name),
  /** Null unless it holds a whole number. */
  integer: (name) => (/^\d{1,15}$/.test(address.get(name)) ? Number(address.get(name)) : null),
  /** A value that is null or empty takes its name out of the address. */
  set(changes) {
    const [path, query] = split();
    for (const [name, value] of Object.entries(changes)) {
      if (value == null || value === "") query.delete(name);
      else query.set(name, value);
    }
    const text = String(query).replaceAll("%2C", ",");
    history.replaceState(history.state, "", `#${path}${text && `?${text}`}`);
  },
};

const scrolls = new Map(JSON.parse(sessionStorage.getItem(SCROLLS_KEY)));
let entry = null;

function rememberScroll() {
  scrolls.delete(entry);
  scrolls.set(entry, scrollY);
  sessionStorage.setItem(SCROLLS_KEY, JSON.stringify([...scrolls].slice(-REMEMBERED_SCROLLS)));
}

/** Call it before the page changes. It gives where the reader left the new entry of the history. */
export function enterHistoryEntry() {
  if (entry) rememberScroll();
  if (!history.state) history.replaceState(Math.random(), "");
  entry = history.state;
  return scrolls.get(entry) ?? 0;
}

// The browser would restore it before the page has loaded its content.
history.scrollRestoration = "manual";
addEventListener("pagehide", rememberScroll);
