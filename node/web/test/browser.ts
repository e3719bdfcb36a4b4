// Finds and starts the browser that is already on this computer.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { type Browser, chromium } from "playwright-core";

const NAMES = ["chromium", "chromium-browser", "google-chrome"];

export function launchBrowser(): Promise<Browser> {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const paths = NAMES.flatMap((name) => folders.map((folder) => join(folder, name)));
  const executablePath = paths.find((path) => existsSync(path));
  // On macOS and Windows, Chrome is not on the PATH, but Playwright knows where it is installed.
  return chromium.launch(executablePath ? { executablePath } : { channel: "chrome" });
}
