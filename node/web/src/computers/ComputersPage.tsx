import "./ComputersPage.css";
import type { Overview } from "../api/types";
import { Section } from "../ui/Section";
import { Member } from "./Member";
import { EnterCode, ShowCode } from "./Pairing";

export function ComputersPage({ overview: { computers } }: { overview: Overview }) {
  return (
    <>
      <div>
        <h1>Computers</h1>
        <p class="quiet">Pair a computer with any one of these, and all of them know it.</p>
      </div>
      <Section title="Paired">
        <ul class="members panel">
          {computers.map((computer) => (
            <Member key={computer.id} computer={computer} />
          ))}
        </ul>
      </Section>
      <Section title="Add a computer">
        <div class="pairing">
          <ShowCode />
          <EnterCode />
        </div>
      </Section>
    </>
  );
}
