import "./Form.css";
import type { ComponentChildren } from "preact";

interface FormProps {
  label: string;
  /** Given a way to read each field by its name. */
  submit: (field: (name: string) => string) => void;
  children: ComponentChildren;
}

/** A row of labelled fields and buttons. */
export function Form({ label, submit, children }: FormProps) {
  return (
    <form
      class="form"
      aria-label={label}
      onSubmit={(event) => {
        event.preventDefault();
        const fields = new FormData(event.currentTarget);
        submit((name) => `${fields.get(name) ?? ""}`.trim());
      }}
    >
      {children}
    </form>
  );
}
