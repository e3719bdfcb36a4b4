import "./Candidates.css";
import type { Candidate, Estimate } from "../api/types";
import { count, seconds } from "../format";
import { Message } from "../ui/Message";

const PHASES = ["send", "wait", "load", "run", "return"] as const;

/** One decision: every computer's estimate on a common scale, or the reason it was out. */
export function Candidates({ candidates }: { candidates: Candidate[] }) {
  const longest = Math.max(...candidates.map(({ total_s }) => total_s ?? 0), Number.EPSILON);
  return (
    <ul class="candidates" aria-label="Computers considered">
      {candidates.map(({ id, node, chosen, reason, estimate, total_s, samples }) => (
        <li key={id}>
          <p class="candidate-name">
            {node} {chosen && <span class="chosen">Chosen</span>}
          </p>
          <div>
            <p class={chosen ? undefined : "quiet"}>
              <Message text={reason} />
            </p>
            {estimate && <Bar estimate={estimate} longest={longest} samples={samples} />}
          </div>
          <p class={total_s == null ? "candidate-total quiet" : "candidate-total"}>
            {total_s == null ? "Out" : seconds(total_s)}
          </p>
        </li>
      ))}
    </ul>
  );
}

function Bar(props: { estimate: Estimate; longest: number; samples: number }) {
  const { estimate, longest, samples } = props;
  const phases = PHASES.map((name) => ({ name, time: estimate[`${name}_s`] }));
  // Anything shorter would read "0.0 s".
  const shown = phases.filter(({ name, time }) => time >= 0.05 || name === "run");
  return (
    <>
      <div class="bar" aria-hidden="true">
        {shown.map(({ name, time }) => (
          <span key={name} class={name} style={{ width: `${(100 * time) / longest}%` }} />
        ))}
      </div>
      <p class="legend">
        {shown.map(({ name, time }) => (
          <span key={name} class={`key ${name}`}>
            {name} {seconds(time)}
          </span>
        ))}
        <span>{samples ? `learned from ${count(samples, "job")}` : "a first guess"}</span>
      </p>
    </>
  );
}
