// Signing in. The token lives in localStorage, which unlike a cookie belongs to this port alone.

const TOKEN_KEY = "covey.token";
const CHANGED = "covey:session";

let redeeming: Promise<void> = Promise.resolve();

/** Trades the single-use code that `covey open` puts in the address for a token, if there is one. */
export function redeemCode(): Promise<void> {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code) {
    history.replaceState(null, "", location.pathname + location.search);
    // A code that fails leaves any earlier token in place, and that may still be good.
    redeeming = exchange(code).catch(() => {});
  }
  return redeeming;
}

export function token(): string | null {
  return localStorage.getItem(TOKEN_KEY);
}

export function forgetToken(): void {
  localStorage.removeItem(TOKEN_KEY);
  dispatchEvent(new Event(CHANGED));
}

/** Calls back when this tab is given a new code or signs out, or another tab signs in or out. */
export function onSessionChange(changed: () => void, signal: AbortSignal): void {
  for (const event of [CHANGED, "hashchange", "storage"]) {
    addEventListener(event, changed, { signal });
  }
}

async function exchange(code: string): Promise<void> {
  const response = await fetch("/api/sessions", {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ code }),
  });
  if (response.ok) localStorage.setItem(TOKEN_KEY, (await response.json()).token);
}
