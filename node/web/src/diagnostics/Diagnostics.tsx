import type { Overview } from "../api/types";
import { count } from "../format";
import { Section } from "../ui/Section";
import { Computers } from "./Computers";
import { Jobs } from "./Jobs";
import { MeshMap } from "./MeshMap";
import { ModelTable } from "./ModelTable";
import { Preview } from "./Preview";
import { isUnfinished } from "./states";
import { Timeline } from "./Timeline";

export function Diagnostics({ overview }: { overview: Overview }) {
  const { computers, jobs, models } = overview;
  const online = computers.filter((computer) => computer.online).length;
  const unfinished = jobs.filter(isUnfinished).length;
  return (
    <>
      <div>
        <h1>Diagnostics</h1>
        <p class="quiet">
          {online} of {count(computers.length, "computer")} online ·{" "}
          {unfinished ? `${count(unfinished, "job")} under way` : "nothing running"}
        </p>
      </div>
      {computers.length > 1 && <MeshMap overview={overview} />}
      <Section title="Computers">
        <Computers computers={computers} />
      </Section>
      <Section title="Jobs">
        <Jobs jobs={jobs} />
      </Section>
      {jobs.length > 0 && (
        <Section title="Timeline">
          <Timeline overview={overview} />
        </Section>
      )}
      <Section title="Where would this run?">
        <Preview models={models} />
      </Section>
      <Section title="What can run where">
        <ModelTable models={models} computers={computers} />
      </Section>
    </>
  );
}
