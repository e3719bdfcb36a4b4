import "./ModelTable.css";
import type { Computer, Model } from "../api/types";
import { bytes } from "../format";
import { Message } from "../ui/Message";
import { Status } from "../ui/Status";
import { unavailability } from "./states";

export function ModelTable({ models, computers }: { models: Model[]; computers: Computer[] }) {
  const isInstalled = (model: Model) => model.installed_on.length > 0;
  const rows = [...models.filter(isInstalled), ...models.filter((model) => !isInstalled(model))];
  return (
    <>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: a wide table is scrolled with the keys */}
      <div class="models panel" tabIndex={0}>
        <table>
          <thead>
            <tr>
              <th scope="col">Model</th>
              {computers.map(({ id, name }) => (
                <th key={id} scope="col">
                  {name}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.map((model) => (
              <Row key={`${model.kind} ${model.id}`} model={model} computers={computers} />
            ))}
          </tbody>
        </table>
      </div>
      <p class="footnote quiet">
        To install a model, run <code>covey models pull ID</code> on the computer that should have
        it. Every paired computer can then use it.
      </p>
    </>
  );
}

function Row({ model, computers }: { model: Model; computers: Computer[] }) {
  const download = model.installed_on.length === 0 && model.download_bytes;
  const facts = [
    model.kind,
    model.memory_bytes > 0 && `needs ${bytes(model.memory_bytes)}`,
    download && `${bytes(download)} download`,
  ];
  return (
    <tr>
      <th scope="row">
        {model.id}
        <small>{facts.filter(Boolean).join(" · ")}</small>
        {model.files_differ && <small class="warn">Computers have different files for it</small>}
      </th>
      {computers.map((computer) => (
        <td key={computer.id}>
          <Ability model={model} computer={computer} />
        </td>
      ))}
    </tr>
  );
}

/** Lasting obstacles come first, in the order in which the scheduler meets them. */
function Ability({ model, computer }: { model: Model; computer: Computer }) {
  const { advert } = computer;
  if (!advert) return <span class="quiet">Not known yet</span>;
  const copies = advert.models.filter(({ id, kind }) => id === model.id && kind === model.kind);
  const copy = copies.find(({ trouble }) => !trouble) ?? copies[0];
  const builtIn = !copy || copy.engine === "built-in";
  if (!advert.takes.includes(model.kind)) return <span class="quiet">Turned off</span>;
  if (builtIn && model.memory_bytes > advert.hardware.memory_bytes) {
    return <span class="quiet">Too little memory</span>;
  }
  if (!copy) return <span class="quiet">Not installed</span>;

  const [label, tone] =
    unavailability(computer) ??
    (copy.trouble ? ["Cannot run", "warn"] : [copy.loaded ? "Loaded" : "Ready", "good"]);
  return (
    <>
      <Status tone={tone}>{label}</Status>
      {!builtIn && (
        <small>
          through {copy.engine}
          {copy.outside && ", outside your network"}
        </small>
      )}
      {copy.trouble && (
        <small>
          <Message text={copy.trouble} />
        </small>
      )}
    </>
  );
}
