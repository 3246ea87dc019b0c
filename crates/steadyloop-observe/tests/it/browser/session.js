// One browser for a script, and a new tab for each of its tests.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { after, test } = require("node:test");
const { chromium } = require("playwright-core");

const PAGE = process.env.PAGE;
const DESKTOP = { viewport: { width: 1280, height: 800 } };
const PHONE = { viewport: { width: 390, height: 780 }, hasTouch: true, isMobile: true };

const browser = chromium.launch({
  executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
after(async () => (await browser).close());

/**
 * Gives `body` the page and some tools. `refresh` waits for the page's next refreshes, and
 * `edit` changes each state on its way, or with `null` cuts the page off.
 */
function inTab(name, device, body) {
  test(name, async () => {
    const context = await (await browser).newContext(device);
    const page = await context.newPage();
    const errors = [];
    page.on("pageerror", (error) => errors.push(error));
    page.setDefaultTimeout(60_000);

    let change = () => {};
    await page.route("**/state.json*", async (route) => {
      if (change === null) return route.abort();
      const state = await (await route.fetch()).json();
      change?.(state);
      await route.fulfill({ json: state });
    });
    const refresh = async (times = 1) => {
      // A request follows only once the answer before it has been drawn.
      for (let round = 0; round <= times; round++) await page.waitForRequest("**/state.json*");
    };
    const tools = {
      page,
      refresh,
      edit: (next) => {
        change = next;
      },
      open: async (fragment = "") => {
        await page.goto(PAGE + fragment);
        await page.locator("main section").first().waitFor();
      },
      row: (section, text) => page.locator(`#${section} li`, { hasText: text }),
      screenshot: (file) => page.screenshot({ path: `${process.env.SCREENSHOTS}/page-${file}.png` }),
    };
    try {
      await body(tools);
      assert.deepEqual(errors, []);
    } finally {
      await page.unrouteAll({ behavior: "ignoreErrors" });
      await context.close();
    }
  });
}

module.exports = { DESKTOP, PAGE, PHONE, inTab };
