import "./MeshMap.css";
import type { Computer, Overview } from "../api/types";
import { count } from "../format";
import { presence } from "./states";

/** A result is shown on its way back for this long. */
const RETURN_S = 2;
/** More dots than this on one line cannot be told apart. */
const MAX_DOTS = 4;

interface Point {
  x: number;
  y: number;
}

/** Work going from one computer to another, or a result coming back. */
interface Flow {
  from: string;
  to: string;
  result: boolean;
  jobs: number;
}

/** Every computer, with jobs travelling from the one that asked to the one that runs them. */
export function MeshMap({ overview }: { overview: Overview }) {
  const { computers } = overview;
  const places = new Map(computers.map(({ id }, n) => [id, place(n, computers.length)]));
  const names = new Map(computers.map(({ id, name }) => [id, name]));
  const [home, ...others] = computers;
  const flows = findFlows(overview);
  const line = (from = "", to = "") => {
    const [a, b] = [places.get(from), places.get(to)];
    return a && b && { x1: `${a.x}%`, y1: `${a.y}%`, x2: `${b.x}%`, y2: `${b.y}%` };
  };
  return (
    <div class="map panel" style={{ "--computers": computers.length }}>
      <div>
        <svg aria-hidden="true">
          {others.map(({ id, online }) => (
            <line key={id} class={online ? "link" : "link broken"} {...line(home?.id, id)} />
          ))}
          {flows.map(({ from, to, result, jobs }) => (
            <line
              key={`${from} ${to} ${result}`}
              class={result ? "flow good" : "flow busy"}
              pathLength={Math.min(jobs, MAX_DOTS)}
              {...line(from, to)}
            />
          ))}
        </svg>
        {computers.map((computer) => (
          <Station key={computer.id} computer={computer} at={places.get(computer.id)} />
        ))}
      </div>
      <ul aria-label="Work in transit">
        {flows.map(({ from, to, result, jobs }) => (
          <li key={`${from} ${to} ${result}`}>
            {names.get(from)} → {names.get(to)}: {count(jobs, result ? "result" : "job")}
          </li>
        ))}
      </ul>
    </div>
  );
}

function Station({ computer, at }: { computer: Computer; at?: Point }) {
  const [label, tone] = presence(computer);
  const queue = computer.advert?.queue ?? [];
  const fraction = queue.find((job) => job.progress)?.progress?.fraction ?? 0;
  return (
    <div class={`station ${tone}`} style={{ left: `${at?.x}%`, top: `${at?.y}%` }}>
      <span class="dial" style={{ "--done": `${fraction * 100}%` }}>
        {queue.length || ""}
      </span>
      <span class="station-name">{computer.name}</span>
      <small>{label}</small>
    </div>
  );
}

/** Round an ellipse, with this computer on the left. */
function place(n: number, total: number): Point {
  const angle = Math.PI * (1 + (2 * n) / total);
  return { x: 50 + 50 * Math.cos(angle), y: 50 + 50 * Math.sin(angle) };
}

/** Runners' queues show the work of askers that are asleep, which the list of jobs cannot. */
function findFlows({ computers, jobs, now }: Overview): Flow[] {
  const flows = new Map<string, Flow>();
  const isMember = (id: string) => computers.some((computer) => computer.id === id);
  const add = (from: string, to: string, result: boolean) => {
    if (from === to || !isMember(from) || !isMember(to)) return;
    const key = `${from} ${to} ${result}`;
    flows.set(key, { from, to, result, jobs: (flows.get(key)?.jobs ?? 0) + 1 });
  };
  for (const { id, advert } of computers) {
    for (const { asker_id } of advert?.queue ?? []) add(asker_id, id, false);
  }
  for (const { asker_id, pieces } of jobs) {
    for (const { state, node_id, ended_at } of pieces.flatMap((piece) => piece.attempts)) {
      if (state === "sending") add(asker_id, node_id, false);
      if (state === "done" && now - (ended_at ?? 0) < RETURN_S) add(node_id, asker_id, true);
    }
  }
  return [...flows.values()];
}
