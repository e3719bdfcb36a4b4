// Calls to the node, as its owner.

import { createParser } from "eventsource-parser";
import { forgetToken, token } from "./session";
import type { Overview } from "./types";

/** The node does not know this browser, or no longer does. */
export class SignedOut extends Error {}

/** Delivers every overview until the stream ends or breaks. */
export async function watchOverview(
  deliver: (overview: Overview) => void,
  signal: AbortSignal,
): Promise<void> {
  // EventSource cannot send a header, and a token in the address would end up in logs.
  const { body } = await call("GET", "/api/events", signal);
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  const parser = createParser({
    onEvent: ({ event, data }) => event === "overview" && deliver(JSON.parse(data)),
  });
  for (let read = await reader?.read(); read?.value; read = await reader?.read()) {
    parser.feed(read.value);
  }
}

export async function cancelJob(id: string): Promise<void> {
  await call("POST", `/api/jobs/${encodeURIComponent(id)}/cancel`);
}

/** Revokes the token, and forgets it even if the node cannot be reached. */
export async function signOut(): Promise<void> {
  await call("DELETE", "/api/sessions/current").catch(() => {});
  forgetToken();
}

async function call(method: string, path: string, signal?: AbortSignal): Promise<Response> {
  const bearer = token();
  if (!bearer) throw new SignedOut("You are signed out.");
  const headers = { authorization: `Bearer ${bearer}` };
  const response = await fetch(path, { method, headers, signal }).catch(() => {
    throw new Error("Covey is not answering.");
  });
  if (response.ok) return response;
  const problem: { error?: string } = await response.json().catch(() => ({}));
  const message = problem.error ?? `Covey answered with status ${response.status}.`;
  throw response.status === 401 ? new SignedOut(message) : new Error(message);
}
