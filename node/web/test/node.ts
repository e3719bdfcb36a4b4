// A real node on loopback, driven through the command line as a user would drive it.

import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

export const run = promisify(execFile);

export function setting(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set. Run ops/test, which sets it.`);
  return value;
}

export class TestNode {
  private child?: ChildProcess;
  private readonly env: NodeJS.ProcessEnv;

  constructor(
    private readonly name: string,
    folder: string,
  ) {
    this.env = {
      ...process.env,
      COVEY_HOME: join(folder, name),
      COVEY_HTTP: "127.0.0.1:0",
      COVEY_LISTEN: "127.0.0.1:0",
      COVEY_NO_MDNS: "1",
    };
  }

  /** After a restart, the node has the same addresses as before. */
  async start(): Promise<void> {
    const child = spawn(setting("COVEY_BIN"), ["up", "--name", this.name], { env: this.env });
    this.child = child;
    let log = "";
    for (const output of [child.stdout, child.stderr]) output.on("data", (text) => (log += text));
    while (child.exitCode === null && child.signalCode === null) {
      const status = await this.covey("status").catch(() => sleep(50));
      if (status) {
        Object.assign(this.env, { COVEY_HTTP: status.http, COVEY_LISTEN: status.listen });
        return;
      }
    }
    throw new Error(`${this.name} did not start:\n${log}`);
  }

  async stop(): Promise<void> {
    if (this.child?.kill()) await once(this.child, "exit");
  }

  /** Runs a command, and returns what it prints with `--json`. */
  async covey(...command: string[]): Promise<Record<string, string>> {
    const { stdout } = await run(setting("COVEY_BIN"), [...command, "--json"], { env: this.env });
    return JSON.parse(stdout);
  }

  async join(member: TestNode, shown?: string): Promise<void> {
    const code = shown ?? (await member.covey("pair")).code;
    await this.covey("join", `${code}`, "--address", `${member.env.COVEY_LISTEN}`);
  }

  async signInLink(): Promise<string> {
    return `${(await this.covey("open")).url}`;
  }
}
