import "./Computers.css";
import type { ComponentChildren } from "preact";
import type { Advert, Computer } from "../api/types";
import { bytes, count, seconds } from "../format";
import { Status } from "../ui/Status";
import { presence } from "./states";

export function Computers({ computers }: { computers: Computer[] }) {
  return (
    <div class="computers">
      {computers.map((computer) => (
        <Card key={computer.id} computer={computer} />
      ))}
      {computers.length === 1 && (
        <div class="empty">
          <strong>Add a second computer</strong>
          <p>
            Run <code>covey pair</code> here, then <code>covey join CODE</code> on the other one.
            Each job then runs wherever it will finish first.
          </p>
        </div>
      )}
    </div>
  );
}

function Card({ computer }: { computer: Computer }) {
  const { advert, online } = computer;
  const [label, tone] = presence(computer);
  return (
    <article class="computer panel" aria-label={computer.name}>
      <header>
        <h3>{computer.name}</h3>
        <Status tone={tone}>{label}</Status>
        <p class="quiet">{whereabouts(computer)}</p>
      </header>
      {advert && (
        <dl>
          <Hardware advert={advert} />
          {online && <Load advert={advert} />}
          {!online && <Fact name="Memory" value={bytes(advert.hardware.memory_bytes)} />}
        </dl>
      )}
      {!online && <Remedy computer={computer} />}
    </article>
  );
}

function whereabouts({ this_computer, online, address, round_trip_s, advert }: Computer): string {
  if (!online) return advert ? "As it was when last seen" : "Not seen yet";
  const distance = round_trip_s != null && `${Math.ceil(round_trip_s * 1000)} ms away`;
  const facts = this_computer ? ["This computer"] : [address, distance];
  return [...facts, advert?.on_battery && "on battery"].filter(Boolean).join(" · ");
}

function Hardware({ advert: { hardware, version } }: { advert: Advert }) {
  return (
    <>
      <Fact name="System" value={hardware.system} detail={`Covey\u00a0${version}`} />
      <Fact name="Processor" value={hardware.processor} detail={count(hardware.cores, "core")} />
      {hardware.gpus.length === 0 && <Fact name="GPU" detail="None" />}
      {hardware.gpus.map(({ name, memory_bytes, usable }, index) => (
        <Fact key={index} name="GPU" value={name} detail={memory_bytes > 0 && bytes(memory_bytes)}>
          {!usable && <small>Not used by this build of Covey</small>}
        </Fact>
      ))}
    </>
  );
}

function Load({ advert }: { advert: Advert }) {
  const { free_memory_bytes: free, queue } = advert;
  const total = advert.hardware.memory_bytes;
  const loaded = new Set(advert.models.filter((model) => model.loaded).map((model) => model.id));
  return (
    <>
      <Fact name="Memory" value={`${bytes(free)} free of ${bytes(total)}`}>
        <progress class="memory" aria-label="Memory in use" max={total} value={total - free} />
      </Fact>
      <Fact name="Loaded" value={[...loaded].join(", ")} detail={loaded.size === 0 && "No model"} />
      <Fact
        name="Queue"
        value={queue.length > 0 && count(queue.length, "job")}
        detail={queue.length > 0 ? `about ${seconds(advert.backlog_s)}` : "Empty"}
      />
    </>
  );
}

interface FactProps {
  name: string;
  value?: string | false;
  detail?: string | false;
  children?: ComponentChildren;
}

function Fact({ name, value, detail, children }: FactProps) {
  return (
    <>
      <dt>{name}</dt>
      <dd>
        {value}
        {detail && <span class="quiet">{value ? ` · ${detail}` : detail}</span>}
        {children}
      </dd>
    </>
  );
}

function Remedy({ computer }: { computer: Computer }) {
  return computer.refuses_us ? (
    <p class="notice bad">
      It answers, but one of the two computers was removed. Use <code>covey pair</code> and{" "}
      <code>covey join</code> to pair them again.
    </p>
  ) : (
    <p class="notice">
      Wake it, or run <code>covey up</code> there. It reconnects by itself.
    </p>
  );
}
