import "./Jobs.css";
import { useId, useRef, useState } from "preact/hooks";
import type { Job } from "../api/types";
import { moment, seconds } from "../format";
import { Message } from "../ui/Message";
import { Status } from "../ui/Status";
import { Progress } from "./Progress";
import { Routing } from "./Routing";
import { isUnfinished, JOB_LOOKS } from "./states";

/** Older jobs that have ended wait behind a button. */
const RECENT = 6;

export function Jobs({ jobs }: { jobs: Job[] }) {
  // The newest job is open until the reader chooses another, or none.
  const [chosen, choose] = useState<string | null>();
  const [all, showAll] = useState(false);
  const open = chosen === undefined ? jobs[0]?.id : chosen;
  const shown = jobs.filter((job, n) => all || n < RECENT || isUnfinished(job) || job.id === open);
  if (jobs.length === 0) {
    return (
      <div class="empty">
        <strong>No jobs yet</strong>
        <p>
          Try <code>covey transcribe memo.m4a</code> or{" "}
          <code>covey image "a lighthouse at dusk"</code>. You will see here where it ran, and why.
        </p>
      </div>
    );
  }
  return (
    <>
      <ul class="jobs panel">
        {shown.map((job) => (
          <Row
            key={job.id}
            job={job}
            open={job.id === open}
            toggle={() => choose(job.id === open ? null : job.id)}
          />
        ))}
      </ul>
      {(all || shown.length < jobs.length) && (
        <button type="button" class="button more" onClick={() => showAll(!all)}>
          {all ? "Show fewer" : `Show ${jobs.length - shown.length} earlier`}
        </button>
      )}
    </>
  );
}

function Row({ job, open, toggle }: { job: Job; open: boolean; toggle: () => void }) {
  const routingId = useId();
  const opener = useRef<HTMLButtonElement>(null);
  const [label, tone] = JOB_LOOKS[job.state];
  const title = job.title ?? `${job.asked_by}’s ${job.kind} job`;
  return (
    <li class="job">
      <div class="job-head">
        <button
          type="button"
          class="opener"
          ref={opener}
          aria-expanded={open}
          aria-controls={routingId}
          onClick={toggle}
        >
          <span class="job-title">{title}</span>
          <small>{summary(job)}</small>
        </button>
        <div class="job-state">
          <Status tone={tone}>{label}</Status>
          {job.state === "done" && job.actual_s != null && <small>{seconds(job.actual_s)}</small>}
        </div>
      </div>
      <div class="job-body">
        {/* Its button is about to go, and would take the keyboard's focus with it. */}
        {isUnfinished(job) && <Progress job={job} onCancel={() => opener.current?.focus()} />}
        {job.error && job.state === "failed" && (
          <p class="notice bad">
            <Message text={job.error} />
          </p>
        )}
        <div id={routingId} hidden={!open}>
          {open && <Routing job={job} />}
        </div>
      </div>
    </li>
  );
}

function summary(job: Job): string {
  const live = job.pieces.flatMap((piece) => piece.attempts).filter((a) => a.ended_at == null);
  const runners = new Set(isUnfinished(job) ? live.map(({ node }) => node) : job.ran_on);
  const route = runners.size ? `${job.asked_by} → ${[...runners].join(", ")}` : job.asked_by;
  return [job.model, route, moment(new Date(job.asked_at * 1000))].join(" · ");
}
