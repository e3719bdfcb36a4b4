import "./Status.css";
import type { ComponentChildren } from "preact";

export type Tone = "good" | "busy" | "warn" | "bad" | "off";

/** The words and the colour for one state. */
export type Look = readonly [label: string, tone: Tone];

/** A state in words, with a dot whose colour only repeats them. */
export function Status({ tone, children }: { tone: Tone; children: ComponentChildren }) {
  return <span class={`status ${tone}`}>{children}</span>;
}
