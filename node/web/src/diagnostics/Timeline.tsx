import "./Timeline.css";
import type { Overview } from "../api/types";
import { seconds } from "../format";
import { ATTEMPT_LOOKS } from "./states";

/** The shortest of these that holds all the recent work is shown. */
const SPANS_S = [30, 60, 300, 900, 3600];

/** What each computer has been running, up to now. */
export function Timeline({ overview: { computers, jobs, now } }: { overview: Overview }) {
  const runs = jobs.flatMap((job) =>
    job.pieces
      .flatMap((piece) => piece.attempts)
      .flatMap((attempt) => {
        if (attempt.started_at == null) return [];
        return [{ job, attempt, from: attempt.started_at, to: attempt.ended_at ?? now }];
      }),
  );
  const longest = Math.max(...SPANS_S);
  const recent = runs.filter(({ to }) => now - to < longest);
  const span = SPANS_S.find((s) => recent.every(({ from }) => now - from <= s)) ?? longest;
  const share = (time: number) => Math.max(0, 100 * (1 - (now - time) / span));

  return (
    <div class="timeline panel">
      {computers.map(({ id, name }) => (
        <div key={id}>
          <span>{name}</span>
          <ol aria-label={`Work on ${name}`}>
            {recent
              .filter(({ attempt }) => attempt.node_id === id)
              .map(({ job, attempt, from, to }) => {
                const [state, tone] = ATTEMPT_LOOKS[attempt.state];
                const label = `${job.model} for ${job.asked_by}, ${seconds(to - from)}: ${state}`;
                const style = { left: `${share(from)}%`, width: `${share(to) - share(from)}%` };
                const key = `${job.id} ${attempt.number}`;
                return <li key={key} class={tone} style={style} title={label} aria-label={label} />;
              })}
          </ol>
        </div>
      ))}
      <p class="quiet">
        <span>{span < 120 ? `${span}\u00a0s` : `${span / 60}\u00a0min`} ago</span>
        <span>now</span>
      </p>
    </div>
  );
}
