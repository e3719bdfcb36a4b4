// How each state of a computer, a job and an attempt is put to people.

import type { Advert, Attempt, Computer, Job } from "../api/types";
import type { Look } from "../ui/Status";

export const JOB_LOOKS: Record<Job["state"], Look> = {
  queued: ["Queued", "off"],
  running: ["Running", "busy"],
  done: ["Done", "good"],
  failed: ["Failed", "bad"],
  cancelled: ["Cancelled", "off"],
};

export const ATTEMPT_LOOKS: Record<Attempt["state"], Look> = {
  ...JOB_LOOKS,
  sending: ["Sending", "busy"],
  silent: ["Out of touch", "warn"],
  declined: ["Declined", "off"],
  moved: ["Moved", "off"],
  lost: ["Lost", "warn"],
};

const STANDING_LOOKS: Record<Advert["standing"], Look | undefined> = {
  ready: undefined,
  paused: ["Paused", "warn"],
  gpu_in_use: ["GPU in use", "warn"],
  disk_full: ["Disk full", "bad"],
};

/** What keeps a computer from taking any job just now, if anything does. */
export function unavailability(computer: Computer): Look | undefined {
  if (computer.refuses_us) return ["Not paired", "bad"];
  if (!computer.online) return ["Offline", "off"];
  return computer.advert ? STANDING_LOOKS[computer.advert.standing] : undefined;
}

export function isUnfinished(job: Job): boolean {
  return job.state === "queued" || job.state === "running";
}

export function presence(computer: Computer): Look {
  const working = computer.advert?.queue.some((job) => job.progress);
  return unavailability(computer) ?? (working ? ["Working", "busy"] : ["Online", "good"]);
}
