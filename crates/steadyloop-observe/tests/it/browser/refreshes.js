const assert = require("node:assert/strict");
const { DESKTOP, PHONE, inTab } = require("./session.js");

const focused = (page) => page.evaluate(() => document.activeElement.textContent);
const scrolled = (page) => page.evaluate(() => Math.round(scrollY));

/** Makes each refresh bring one more failing task, which is listed above everything else. */
function growingTrouble() {
  let tasks = 0;
  return (state) => {
    tasks += 1;
    for (let task = tasks; task > 0; task--) {
      state.troubles.push({ part: "task", controller: null, name: `task-${task}`, state: "failing", reason: "no" });
    }
  };
}

for (const [size, device] of Object.entries({ desktop: DESKTOP, phone: PHONE })) {
  inTab(`${size}: Tab to a key, wait, Enter, and Back returns to it`, device, async ({ page, open, refresh, edit }) => {
    await open();
    await page.locator("#controllers a").last().focus();
    while (!(await focused(page)).startsWith("default/web")) await page.keyboard.press("Tab");
    const key = await focused(page);
    edit(growingTrouble());
    await refresh(2);
    assert.equal(await focused(page), key);
    assert.match(await page.locator("#latest .heading").innerText(), /paused while it has the focus/);
    edit(() => {});
    await page.keyboard.press("Enter");
    await page.locator("#title h2").getByText(key, { exact: true }).waitFor();

    await page.locator("#title").getByRole("link", { name: "Overview" }).press("Enter");
    const last = page.locator("#controllers a").last();
    await last.focus();
    const [name, top] = [await focused(page), await scrolled(page)];
    await page.keyboard.press("Enter");
    await page.locator("#sources").waitFor();
    assert.equal(await scrolled(page), 0);
    await page.goBack();
    await page.locator("[data-view=overview] #controllers").waitFor();
    assert.ok(top > 500);
    assert.deepEqual([await focused(page), await scrolled(page)], [name, top]);
  });

  inTab(`${size}: type a key, then Back, and the overview returns`, device, async ({ page, open }) => {
    await open();
    await page.keyboard.press("/");
    await page.keyboard.type("default/web");
    await page.locator("[data-view=search]").waitFor();
    await page.goBack();
    await page.locator("[data-view=overview] #attention").waitFor();
    assert.equal(await page.locator("#search").inputValue(), "");
    await page.goForward();
    await page.locator("[data-view=search]").waitFor();
    assert.equal(await page.locator("#search").inputValue(), "default/web");
  });

  inTab(`${size}: the page and a long error keep their scroll`, device, async ({ open, refresh, edit, row }) => {
    await open();
    const error = row("attention", "cannot reach the registry").locator(".long");
    await error.evaluate((element) => element.scrollTo(0, 100));
    const controller = row("controllers", "quiet-12");
    await controller.evaluate((element) => element.scrollIntoView());
    const before = await controller.boundingBox();
    edit(growingTrouble());
    await refresh(2);
    assert.ok((await row("attention", "failing task").count()) >= 2);
    assert.equal(await error.evaluate((element) => element.scrollTop), 100);
    assert.ok(Math.abs((await controller.boundingBox()).y - before.y) < 3);
  });

  inTab(`${size}: a selection stays, the page says that it is paused, and navigation redraws`, device, async ({ page, open, refresh, edit }) => {
    await open();
    await page.locator("#latest .key").first().selectText();
    const selection = () => page.evaluate(() => getSelection().toString());
    const text = await selection();
    edit(growingTrouble());
    await refresh(2);
    assert.match(text, /default\/web/);
    assert.equal(await selection(), text);
    assert.match(await page.locator("#notices").innerText(), /paused while text is selected. The page is as of \d/);
    edit(null);
    await page.locator("#notices").getByText("does not answer").waitFor();
    edit(() => {});
    await page.evaluate(() => location.assign("#/controller/payments"));
    await page.locator("#sources").waitFor();
    assert.equal(await page.locator("#notices").innerText(), "");
  });
}

inTab("the row under the pointer stays there, until the pointer has rested for long", DESKTOP, async ({ page, open, refresh, edit, row }) => {
  await open();
  await row("attention", "calling the bank").nth(1).waitFor();
  for (const link of [row("attention", "cannot reach the registry").locator(".key"), row("controllers", "payments").getByRole("link")]) {
    await link.hover();
    const before = await link.boundingBox();
    const grow = growingTrouble();
    edit((state) => {
      grow(state);
      state.controllers.reverse();
      state.troubles = state.troubles.filter((trouble) => trouble.state !== "backlogged");
    });
    await refresh(2);
    assert.deepEqual(await link.boundingBox(), before);
    // New trouble still arrives.
    assert.ok((await row("attention", "failing task").count()) >= 2);
    await page.clock.setSystemTime((await page.evaluate(() => Date.now())) + 31_000);
    await page.locator(".held").waitFor({ state: "detached" });
    assert.equal(await page.locator("li.gone, main [style*=height]").count(), 0);
    await page.mouse.move(0, 0);
    edit(() => {});
    await refresh();
  }
});
