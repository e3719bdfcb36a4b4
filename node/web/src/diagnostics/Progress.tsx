import "./Progress.css";
import { cancelJob } from "../api/client";
import type { Job } from "../api/types";
import { Problem, useAction } from "../ui/Action";
import { Message } from "../ui/Message";

/** How far an unfinished job has come, and the way to stop it. */
export function Progress({ job, onCancel }: { job: Job; onCancel: () => void }) {
  const { run, problem } = useAction();
  const fraction = job.progress?.fraction ?? 0;
  const cancel = () => {
    onCancel();
    run(() => cancelJob(job.id));
  };
  return (
    <>
      <div class="job-progress busy">
        <progress aria-label="Progress" value={fraction} />
        <small>{job.progress?.stage}</small>
        <small>{Math.floor(fraction * 100)}%</small>
        {/* Only the computer that asked knows the title, and only it can cancel. */}
        {job.title != null && (
          <button type="button" class="button" aria-label={`Cancel ${job.title}`} onClick={cancel}>
            Cancel
          </button>
        )}
      </div>
      {job.waiting && (
        <p class="notice warn">
          <Message text={job.waiting} />
        </p>
      )}
      <Problem text={problem && `It was not cancelled. ${problem}`} />
    </>
  );
}
