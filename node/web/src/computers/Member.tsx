import { useEffect, useRef, useState } from "preact/hooks";
import { changeComputer, removeComputer } from "../api/client";
import type { Computer } from "../api/types";
import { presence } from "../diagnostics/states";
import { Problem, useAction } from "../ui/Action";
import { Form } from "../ui/Form";
import { Status } from "../ui/Status";

/** One computer, and what its owner can do to it from here. */
export function Member({ computer }: { computer: Computer }) {
  const { id, name, online, this_computer, advert } = computer;
  const [asking, ask] = useState<"name" | "removal">();
  const { run, problem } = useAction();
  const row = useRef<HTMLLIElement>(null);
  const [label, tone] = presence(computer);
  const paused = advert?.standing === "paused";

  // The question takes the keyboard's focus, and gives it back when it goes.
  useEffect(() => {
    if (!asking) return;
    const opener = document.activeElement as HTMLElement | null;
    row.current?.querySelector<HTMLElement>("input, .keep")?.focus();
    return () => opener?.focus();
  }, [asking]);

  const button = (text: string, onClick: () => void) => (
    <button type="button" class="button" aria-label={`${text} ${name}`} onClick={onClick}>
      {text}
    </button>
  );
  const rename = (to: string) => changeComputer(id, { name: to }).then(() => ask(undefined));
  const pause = () => changeComputer(id, { paused: !paused });
  const keep = (
    <button type="button" class="button keep" onClick={() => ask(undefined)}>
      Cancel
    </button>
  );
  return (
    <li class="member" ref={row}>
      <div>
        <header>
          <strong>{name}</strong>
          <Status tone={tone}>{label}</Status>
          <small>
            {[this_computer && "This computer", advert?.hardware.system, id.slice(0, 8)]
              .filter(Boolean)
              .join(" · ")}
          </small>
        </header>
        {online && button(paused ? "Resume" : "Pause", () => run(pause))}
        {online && button("Rename", () => ask("name"))}
        {!this_computer && button("Remove", () => ask("removal"))}
      </div>
      {asking === "name" && (
        <Form label={`Rename ${name}`} submit={(field) => run(() => rename(field("name")))}>
          <label>
            New name
            <input name="name" defaultValue={name} maxLength={64} required />
          </label>
          <button type="submit" class="button">
            Save
          </button>
          {keep}
        </Form>
      )}
      {asking === "removal" && (
        <div class="notice bad">
          <header>Every computer will refuse {name} until it is paired again.</header>
          <button type="button" class="button" onClick={() => run(() => removeComputer(id))}>
            Remove for good
          </button>
          {keep}
        </div>
      )}
      <Problem text={problem} />
    </li>
  );
}
