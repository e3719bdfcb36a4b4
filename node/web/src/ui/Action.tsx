import { useState } from "preact/hooks";
import { Message } from "./Message";

export interface Action {
  busy: boolean;
  /** Why the last call failed. */
  problem?: string;
  run: (call: () => Promise<unknown>) => void;
}

/** Tracks a call to the node that the reader started. */
export function useAction(): Action {
  const [state, set] = useState<Omit<Action, "run">>({ busy: false });
  const run: Action["run"] = (call) => {
    if (state.busy) return;
    set({ busy: true });
    call().then(
      () => set({ busy: false }),
      (error: Error) => set({ busy: false, problem: error.message }),
    );
  };
  return { ...state, run };
}

export function Problem({ text }: { text?: string }) {
  if (!text) return null;
  return (
    <p class="notice bad" role="alert">
      <Message text={text} />
    </p>
  );
}
