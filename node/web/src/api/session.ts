// Signing in. The token lives in localStorage, which unlike a cookie belongs to this port alone.

const TOKEN_KEY = "covey.token";

/** Trades the single-use code that `covey open` puts in the address for a token, if there is one. */
export async function redeemCode(): Promise<void> {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return;
  history.replaceState(null, "", location.pathname + location.search);
  const response = await fetch("/api/sessions", {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ code }),
  });
  // A spent code leaves any earlier token in place, and that may still be good.
  if (response.ok) localStorage.setItem(TOKEN_KEY, (await response.json()).token);
}

export function token(): string | null {
  return localStorage.getItem(TOKEN_KEY);
}

export function forgetToken(): void {
  localStorage.removeItem(TOKEN_KEY);
}

/** Calls back when this tab is given a new code, or another tab signs in or out. */
export function onSessionChange(changed: () => void): () => void {
  const listening = new AbortController();
  const { signal } = listening;
  addEventListener("hashchange", changed, { signal });
  addEventListener("storage", (event) => event.key === TOKEN_KEY && changed(), { signal });
  return () => listening.abort();
}
