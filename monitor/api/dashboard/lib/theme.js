// Light or dark: the system's choice until the reader makes their own.

const KEY = "trainmon theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

export function setUpTheme(button) {
  apply();
  system.onchange = apply;
  button.onclick = () => {
    const wantsDark = root.dataset.theme !== "dark";
    if (wantsDark === system.matches) localStorage.removeItem(KEY);
    else localStorage.setItem(KEY, wantsDark ? "dark" : "light");
    apply();
  };
}

/** The value of one of the colours in theme.css, for charts, which cannot use CSS variables. */
export const colour = (name) => getComputedStyle(root).getPropertyValue(`--${name}`).trim();

function apply() {
  root.dataset.theme = localStorage.getItem(KEY) ?? (system.matches ? "dark" : "light");
  dispatchEvent(new Event("themechange"));
}
