// Calls to the node, as its owner.

import { createParser } from "eventsource-parser";
import { forgetToken, token } from "./session";
import type {
  ComputerChange,
  Job,
  Joined,
  Overview,
  Pairing,
  PairingState,
  TaskRequest,
} from "./types";

/** The node does not know this browser, or no longer does. */
export class SignedOut extends Error {}

/** Delivers every overview until the stream ends or breaks. */
export async function watchOverview(
  deliver: (overview: Overview) => void,
  signal: AbortSignal,
): Promise<void> {
  // EventSource cannot send a header, and a token in the address would end up in logs.
  const { body } = await call("GET", "/api/events", undefined, signal);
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

/** Where a job would run. Nothing is started. */
export async function previewJob(task: TaskRequest, model?: string): Promise<Job> {
  const form = new FormData();
  form.set("request", JSON.stringify({ task, model, dry_run: true }));
  return (await call("POST", "/api/jobs", form)).json();
}

export async function changeComputer(id: string, change: ComputerChange): Promise<void> {
  await call("PATCH", `/api/computers/${id}`, json(change));
}

export async function removeComputer(id: string): Promise<void> {
  await call("DELETE", `/api/computers/${id}`);
}

export async function startPairing(): Promise<Pairing> {
  return (await call("POST", "/api/pairings", json({}))).json();
}

export async function pairingState(code: string): Promise<PairingState> {
  return (await call("GET", `/api/pairings/${code}`)).json();
}

export async function stopPairing(code: string): Promise<void> {
  await call("DELETE", `/api/pairings/${code}`);
}

export async function join(code: string, address?: string): Promise<Joined> {
  return (await call("POST", "/api/join", json({ code, address }))).json();
}

/** Revokes the token, and forgets it even if the node cannot be reached. */
export async function signOut(): Promise<void> {
  await call("DELETE", "/api/sessions/current").catch(() => {});
  forgetToken();
}

function json(value: object): Blob {
  return new Blob([JSON.stringify(value)], { type: "application/json" });
}

async function call(
  method: string,
  path: string,
  body?: BodyInit,
  signal?: AbortSignal,
): Promise<Response> {
  const bearer = token();
  if (!bearer) throw new SignedOut("You are signed out.");
  const headers = { authorization: `Bearer ${bearer}` };
  const response = await fetch(path, { method, headers, body, signal }).catch(() => {
    throw new Error("Covey is not answering.");
  });
  if (response.ok) return response;
  const problem: { error?: string } = await response.json().catch(() => ({}));
  const message = problem.error ?? `Covey answered with status ${response.status}.`;
  throw response.status === 401 ? new SignedOut(message) : new Error(message);
}
