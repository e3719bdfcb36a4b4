// Diagnostics in a real browser, on a laptop with no models that pairs with a studio that has one.
// The tests are the steps of one story, and run in order.

import assert from "node:assert/strict";
import { copyFile, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import type { Browser, Locator, Page } from "playwright-core";
import { launchBrowser } from "./browser";
import { run, setting, TestNode } from "./node";

const SAMPLE = join(import.meta.dirname, "../../assets/sample.flac");
const MARKUP_NAME = "<img src=x onerror=alert(1)> `memo`.flac";

describe("Diagnostics", { timeout: 300_000 }, () => {
  let folder: string;
  let laptop: TestNode;
  let studio: TestNode;
  let browser: Browser;
  let page: Page;
  let link: string;
  const complaints: string[] = [];

  const section = (name: string) => page.getByRole("region", { name });
  const computer = (name: string) => section("Computers").getByRole("article", { name });
  const job = (title: string) => section("Jobs").getByRole("listitem").filter({ hasText: title });
  const shows = (place: Page | Locator, text: string | RegExp) =>
    place.getByText(text, { exact: true }).first().waitFor();

  before(async () => {
    folder = await mkdtemp(join(tmpdir(), "covey-browser-"));
    laptop = new TestNode("laptop", folder);
    studio = new TestNode("studio", folder);
    await Promise.all([laptop.start(), studio.start()]);
    await studio.covey("models", "add", join(setting("COVEY_TEST_CACHE"), "whisper-tiny"));

    browser = await launchBrowser();
    page = await browser.newPage();
    page.setDefaultTimeout(60_000);
    page.on("pageerror", (error) => complaints.push(error.message));
    page.on("console", (message) => {
      if (message.text().includes("Content Security Policy")) complaints.push(message.text());
    });
  });

  after(async () => {
    await Promise.all([browser?.close(), laptop.stop(), studio.stop()]);
    await rm(folder, { recursive: true });
  });

  test("a browser that is not signed in is told how to sign in", async () => {
    link = await laptop.signInLink();
    await page.goto(new URL(link).origin);
    await shows(page, "covey open");
    assert.equal(await section("Computers").count(), 0);
  });

  test("the link signs in, leaves the address bar, and lasts over a reload", async () => {
    await page.goto(link);
    await shows(page, "Live");
    assert.equal(new URL(page.url()).hash, "");
    await page.reload();
    await shows(computer("laptop"), /This computer/);
  });

  test("the link works only once", async () => {
    const stranger = await browser.newPage();
    await stranger.goto(link);
    await shows(stranger, "covey open");
    await stranger.close();
  });

  test("a new mesh says what to do next", async () => {
    await shows(section("Computers"), "covey pair");
    await shows(section("Jobs"), "No jobs yet");
  });

  test("a computer appears as it pairs, with what it can run", async () => {
    await laptop.join(studio);
    await shows(computer("studio"), "Online");
    await shows(computer("studio"), /free of/);
    const row = page.getByRole("row", { name: "whisper-tiny" });
    await shows(row, "Ready");
    assert.deepEqual(await row.getByRole("cell").allInnerTexts(), ["Not installed", "Ready"]);
  });

  test("a job shows where it ran and why, and its name stays text", async () => {
    await copyFile(SAMPLE, join(folder, MARKUP_NAME));
    await laptop.covey("transcribe", join(folder, MARKUP_NAME));
    const row = job(MARKUP_NAME);
    await shows(row, "Actual");
    await shows(row, /whisper-tiny · laptop → studio/);
    await shows(computer("studio"), "whisper-tiny");

    const candidates = row.getByRole("list", { name: "Computers considered" });
    const [chosen, out] = await candidates.getByRole("listitem").allInnerTexts();
    assert.match(`${chosen}`, /^studio Chosen.*run\s[\d.]+\ss/s);
    assert.match(`${out}`, /^laptop.*covey models pull whisper-tiny/s);
    assert.ok(((await candidates.locator(".bar .run").boundingBox())?.width ?? 0) > 3);
    assert.equal(await row.locator("img").count(), 0);
  });

  test("a running job shows its progress, and the keyboard can cancel it", async () => {
    const lecture = join(folder, "lecture.wav");
    await run("ffmpeg", ["-stream_loop", "-1", "-i", SAMPLE, "-t", "3600", "-ar", "8000", lecture]);
    const { id } = await laptop.covey("transcribe", lecture, "--detach");
    const row = job("lecture.wav");
    await shows(row, /^[1-9]\d?%$/);
    await shows(computer("studio"), "Working");

    await row.getByRole("button", { expanded: true }).focus();
    await page.keyboard.press("Tab");
    await page.keyboard.press("Enter");
    await shows(row, "Cancelled");
    assert.equal((await laptop.covey("jobs", "show", `${id}`)).state, "cancelled");

    // The focus is back on the job, not lost with the button.
    await page.keyboard.press("Enter");
    await row.getByRole("button", { expanded: false }).waitFor();
  });

  test("the page fits a phone", async () => {
    await job(MARKUP_NAME).getByRole("button").click();
    await page.setViewportSize({ width: 360, height: 740 });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  });

  test("a computer that stops is still listed, as offline", async () => {
    await studio.stop();
    await shows(computer("studio"), "Offline");
    await shows(page.getByRole("row", { name: "whisper-tiny" }), "Offline");
  });

  test("the page keeps its contents while its node restarts, and reconnects", async () => {
    await laptop.stop();
    await shows(page, "Reconnecting…");
    assert.equal(await job(MARKUP_NAME).count(), 1);
    await laptop.start();
    await shows(page, "Live");
  });

  test("signing out revokes the token", async () => {
    const saved = await page.context().storageState();
    await page.getByRole("button", { name: "Sign out" }).click();
    await shows(page, "covey open");
    const copy = await browser.newPage({ storageState: saved });
    await copy.goto(page.url());
    await shows(copy, "covey open");
  });

  test("nothing threw, or broke the content security policy", () => {
    assert.deepEqual(complaints, []);
  });
});
