// The live view of the mesh, kept connected for as long as the page is looked at.

import { useEffect, useState } from "preact/hooks";
import { SignedOut, watchOverview } from "./client";
import { onSessionChange, redeemCode } from "./session";
import type { Overview } from "./types";

const RETRY_MS = 1000;

export interface Feed {
  status: "connecting" | "live" | "reconnecting" | "signed-out";
  /** The last one received, which stays on show while reconnecting. */
  overview?: Overview;
}

type Update = (change: (feed: Feed) => Feed) => void;

export function useFeed(): Feed {
  const [feed, update] = useState<Feed>({ status: "connecting" });
  useEffect(() => {
    let following = new AbortController();
    const restart = () => {
      following.abort();
      following = new AbortController();
      follow(update, following.signal);
    };
    const mounted = new AbortController();
    onSessionChange(restart, mounted.signal);
    document.addEventListener("visibilitychange", restart, { signal: mounted.signal });
    restart();
    return () => {
      mounted.abort();
      following.abort();
    };
  }, []);
  return feed;
}

async function follow(update: Update, signal: AbortSignal): Promise<void> {
  while (!signal.aborted) {
    try {
      await redeemCode();
      // A browser allows six connections to the node, so tabs in the background give theirs up.
      if (document.hidden) return;
      await watchOverview((overview) => update(() => ({ status: "live", overview })), signal);
    } catch (error) {
      if (error instanceof SignedOut && !signal.aborted) {
        return update(() => ({ status: "signed-out" }));
      }
    }
    if (signal.aborted) return;
    update(({ overview }) => ({ status: "reconnecting", overview }));
    await new Promise((resume) => setTimeout(resume, RETRY_MS));
  }
}
