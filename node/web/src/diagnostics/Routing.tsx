import "./Routing.css";
import type { Attempt, Job } from "../api/types";
import { seconds } from "../format";
import { Message } from "../ui/Message";
import { Status } from "../ui/Status";
import { Candidates } from "./Candidates";
import { ATTEMPT_LOOKS } from "./states";

/** Where a job went and why, and how that turned out. */
export function Routing({ job }: { job: Job }) {
  const attempts = job.pieces.flatMap(({ label, attempts }) =>
    attempts.map((attempt) => ({ attempt, piece: job.pieces.length > 1 ? label : undefined })),
  );
  // A job that no computer took already gives every computer's reason in its message.
  const offered = attempts.length > 0;
  return (
    <div class="routing">
      {job.notes.map((note, index) => (
        <p key={index} class="notice">
          <Message text={note} />
        </p>
      ))}
      {offered && job.candidates.length > 0 && <Candidates candidates={job.candidates} />}
      {offered && (
        <ol class="attempts" aria-label="Attempts">
          {attempts.map(({ attempt, piece }) => (
            <li key={attempt.number}>
              <AttemptLine attempt={attempt} piece={piece} explained={attempts.length > 1} />
            </li>
          ))}
        </ol>
      )}
      <dl class="figures">
        {job.predicted_s != null && <Figure name="Predicted" value={seconds(job.predicted_s)} />}
        {offered && job.actual_s != null && <Figure name="Actual" value={seconds(job.actual_s)} />}
        <Figure name="Job" value={job.id.slice(0, 8)} />
      </dl>
    </div>
  );
}

/** A job's only attempt needs no explanation of its own: the job's is the same. */
function AttemptLine(props: { attempt: Attempt; piece?: string; explained: boolean }) {
  const { attempt, piece, explained } = props;
  const [label, tone] = ATTEMPT_LOOKS[attempt.state];
  return (
    <>
      <Status tone={tone}>{label}</Status>
      <div>
        Attempt {attempt.number} on {attempt.node}
        {piece && `, for ${piece}`} <span class="quiet">{timing(attempt)}</span>
        {attempt.detail && (
          <small>
            <Message text={attempt.detail} />
          </small>
        )}
        {explained && attempt.candidates.length > 0 && (
          <details>
            <summary>Why {attempt.node}</summary>
            <Candidates candidates={attempt.candidates} />
          </details>
        )}
      </div>
    </>
  );
}

function timing({ offered_at, started_at, ended_at }: Attempt): string {
  if (started_at == null) return ended_at == null ? "" : `· ${seconds(ended_at - offered_at)}`;
  const started = `· started after ${seconds(started_at - offered_at)}`;
  return ended_at == null ? started : `${started}, ran for ${seconds(ended_at - started_at)}`;
}

function Figure({ name, value }: { name: string; value: string }) {
  return (
    <div>
      <dt>{name}</dt>
      <dd>{value}</dd>
    </div>
  );
}
