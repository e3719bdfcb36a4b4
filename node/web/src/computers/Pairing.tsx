import { useEffect, useState } from "preact/hooks";
import { join, pairingState, startPairing, stopPairing } from "../api/client";
import type { Pairing, PairingState } from "../api/types";
import { Problem, useAction } from "../ui/Action";
import { Form } from "../ui/Form";

const POLL_MS = 500;

export function ShowCode() {
  const [pairing, setPairing] = useState<Pairing>();
  const [outcome, setOutcome] = useState<PairingState>();
  const { run, problem } = useAction();

  // A code is good only while it is on show.
  useEffect(() => {
    if (!pairing) return;
    const check = async () => {
      const state = await pairingState(pairing.code);
      if (state.state === "waiting") return;
      setOutcome(state);
      setPairing(undefined);
    };
    const polling = setInterval(() => check().catch(() => {}), POLL_MS);
    return () => {
      clearInterval(polling);
      stopPairing(pairing.code).catch(() => {});
    };
  }, [pairing]);

  const toggle = async () => {
    setOutcome(undefined);
    setPairing(pairing ? undefined : await startPairing());
  };
  return (
    <div class="stack panel">
      <h3>Show a code here</h3>
      {pairing && <output aria-label="Pairing code">{pairing.code}</output>}
      <p class="quiet">
        Enter it on the other computer’s Computers page, or run{" "}
        <code>covey join {pairing?.code ?? "CODE"}</code> there. It is good once, for 10 minutes.
        {pairing?.addresses[0] && ` This computer is at ${pairing.addresses.join(" or ")}.`}
      </p>
      <button type="button" class="button" onClick={() => run(toggle)}>
        {pairing ? "Withdraw the code" : "Show a code"}
      </button>
      {outcome?.state === "joined" && <Paired name={outcome.name} />}
      <Problem text={outcome?.state === "ended" ? outcome.error : problem} />
    </div>
  );
}

export function EnterCode() {
  const [paired, setPaired] = useState<string>();
  const { run, busy, problem } = useAction();
  const submit = (field: (name: string) => string) =>
    run(async () => {
      setPaired(undefined);
      setPaired((await join(field("code"), field("address") || undefined)).name);
    });
  return (
    <div class="stack panel">
      <h3>Or enter its code</h3>
      <p class="quiet">An address is needed only if the two cannot find each other.</p>
      <Form label="Join with a code" submit={submit}>
        <label>
          Code
          <input
            name="code"
            inputMode="numeric"
            placeholder="1234-5678"
            autocomplete="off"
            required
          />
        </label>
        <label>
          Address
          <input name="address" placeholder="host:7332" autocomplete="off" />
        </label>
        <button type="submit" class="button">
          {busy ? "Looking…" : "Join"}
        </button>
      </Form>
      {paired && <Paired name={paired} />}
      <Problem text={problem} />
    </div>
  );
}

function Paired({ name }: { name: string }) {
  return (
    <p class="notice good" role="status">
      Paired with {name}.
    </p>
  );
}
