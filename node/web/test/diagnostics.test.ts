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
  let nas: TestNode;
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
    nas = new TestNode("nas", folder);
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
    await Promise.all([browser?.close(), laptop.stop(), studio.stop(), nas.stop()]);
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
    await shows(page.getByRole("list", { name: "Work in transit" }), /laptop → studio: 1\sjob/);

    await row.getByRole("button", { expanded: true }).focus();
    await page.keyboard.press("Tab");
    await page.keyboard.press("Enter");
    await shows(row, "Cancelled");
    assert.equal((await laptop.covey("jobs", "show", `${id}`)).state, "cancelled");

    // The focus is back on the job, not lost with the button.
    await page.keyboard.press("Enter");
    await row.getByRole("button", { expanded: false }).waitFor();
  });

  test("the timeline shows what each computer ran", async () => {
    const work = (name: string) => page.getByRole("list", { name: `Work on ${name}` });
    await work("studio")
      .getByRole("listitem", { name: /for laptop.*Done/ })
      .waitFor();
    await work("studio")
      .getByRole("listitem", { name: /Cancelled/ })
      .waitFor();
    assert.equal(await work("laptop").getByRole("listitem").count(), 0);
  });

  test("it says where a job would run, without running it", async () => {
    const preview = section("Where would this run?");
    await preview.getByLabel("Minutes of audio").fill("3");
    await page.keyboard.press("Enter");
    await shows(preview, /whisper-tiny would run on studio/);
    await preview.getByRole("combobox", { name: "Job" }).selectOption("image");
    await preview.getByRole("button", { name: "Find out" }).click();
    await shows(preview, /No computer can run/);
    assert.equal((await laptop.covey("jobs")).length, 2);
  });

  test("another computer sees the job's routing, but not its name", async () => {
    const other = await browser.newPage();
    await other.goto(await studio.signInLink());
    await shows(other, "laptop’s transcribe job");
    await shows(other, "Chosen");
    assert.doesNotMatch(await other.content(), /lecture|\.flac/);
    await other.close();
  });

  test("the Computers page pairs either way, renames, pauses and removes", async () => {
    const press = (name: string) => page.getByRole("button", { name, exact: true }).click();
    const member = (name: string) =>
      section("Paired").getByRole("listitem").filter({ hasText: name });
    const remove = async (name: string) => {
      await press(`Remove ${name}`);
      await press("Remove for good");
      await member(name).waitFor({ state: "detached" });
    };
    await page.getByRole("link", { name: "Computers" }).click();
    await nas.start();

    await press("Show a code");
    await nas.join(laptop, await page.getByLabel("Pairing code").innerText());
    await shows(page, "Paired with nas.");
    await press("Pause nas");
    await shows(member("nas"), "Paused");
    await press("Resume nas");
    await press("Rename nas");
    await page.getByLabel("New name").fill("<b>attic</b>");
    await page.keyboard.press("Enter");
    await shows(member("<b>attic</b>"), "Online");
    assert.equal((await nas.covey("status")).name, "<b>attic</b>");
    await remove("<b>attic</b>");

    await page.getByLabel("Address").fill(`${(await nas.covey("status")).listen}`);
    await page.getByLabel("Code", { exact: true }).fill("0000-0000");
    await press("Join");
    await shows(page.getByRole("alert"), /wrong, used or expired/);
    await page.getByLabel("Code", { exact: true }).fill(`${(await nas.covey("pair")).code}`);
    await press("Join");
    await shows(page, "Paired with <b>attic</b>.");
    await remove("<b>attic</b>");
    await page.getByRole("link", { name: "Diagnostics" }).click();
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
