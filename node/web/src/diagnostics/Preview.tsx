import { useState } from "preact/hooks";
import { previewJob } from "../api/client";
import type { Job, Model, TaskRequest } from "../api/types";
import { seconds } from "../format";
import { Problem, useAction } from "../ui/Action";
import { Form } from "../ui/Form";
import { Candidates } from "./Candidates";

/** For each kind of job, the one number that sets its size. */
const QUESTIONS = {
  transcribe: {
    name: "Transcribe",
    amount: "Minutes of audio",
    usual: 10,
    task: (n: number): TaskRequest => ({ kind: "transcribe", duration_s: n * 60 }),
  },
  image: {
    name: "Make pictures",
    amount: "Pictures",
    usual: 1,
    task: (count: number): TaskRequest => ({ kind: "image", prompt: "anything", count }),
  },
  speak: {
    name: "Read aloud",
    amount: "Words",
    usual: 100,
    task: (n: number): TaskRequest => ({ kind: "speak", text: "words ".repeat(n) }),
  },
};

/** Asks the scheduler about a job without running it. */
export function Preview({ models }: { models: Model[] }) {
  const [kind, setKind] = useState<keyof typeof QUESTIONS>("transcribe");
  const [answer, setAnswer] = useState<Job>();
  const { run, problem } = useAction();
  const { amount, usual, task } = QUESTIONS[kind];
  const ask = (field: (name: string) => string) =>
    run(async () => {
      setAnswer(undefined);
      setAnswer(await previewJob(task(Number(field("amount"))), field("model") || undefined));
    });
  return (
    <div class="stack panel">
      <Form label="A job to place" submit={ask}>
        <label>
          Job
          <select onChange={({ currentTarget }) => setKind(currentTarget.value as typeof kind)}>
            {Object.entries(QUESTIONS).map(([value, { name }]) => (
              <option key={value} value={value}>
                {name}
              </option>
            ))}
          </select>
        </label>
        <label key={`amount ${kind}`}>
          {amount}
          <input name="amount" type="number" min={1} max={3000} defaultValue={usual} required />
        </label>
        <label key={`model ${kind}`}>
          Model
          <select name="model">
            <option value="">Choose for me</option>
            {models
              .filter((model) => model.kind === kind)
              .map(({ id }) => (
                <option key={id}>{id}</option>
              ))}
          </select>
        </label>
        <button type="submit" class="button">
          Find out
        </button>
      </Form>
      <Problem text={problem} />
      {answer && (
        <>
          <p role="status">{verdict(answer)}</p>
          <Candidates candidates={answer.candidates} />
        </>
      )}
    </div>
  );
}

function verdict({ model, pieces, predicted_s }: Job): string {
  if (predicted_s == null) return `No computer can run ${model} just now.`;
  const runners = new Set(pieces.flatMap(({ attempts }) => attempts.map(({ node }) => node)));
  const names = new Intl.ListFormat("en").format(runners);
  return `${model} would run on ${names}, and take about ${seconds(predicted_s)}.`;
}
