const assert = require("node:assert/strict");
const { once } = require("node:events");
const { createServer } = require("node:http");
const { DESKTOP, PAGE, PHONE, inTab } = require("./session.js");

const named = (state, name) => state.controllers.find((controller) => controller.name === name);

inTab("trouble comes first, as text, and each controller names its sources", DESKTOP, async ({ page, open, row, screenshot }) => {
  await open();
  await row("attention", "calling the bank").nth(1).waitFor();
  const kinds = await page.locator("main section:first-child .pill").allTextContents();
  assert.deepEqual([...new Set(kinds)], ["backlog", "stuck", "gave up", "failing"]);
  assert.match(await row("attention", "backlog").innerText(), /payments\s+5K keys queued.*2 of 2 workers busy/);
  assert.match(await row("attention", "<img src=x onerror=alert(1)>").innerText(), /<\/script><b>secret<\/b>/);
  assert.equal(await page.locator("img, main script").count(), 0);
  assert.equal(await page.locator("#controllers li", { hasText: "from orders of" }).count(), 24);
  await screenshot("overview");

  await page.locator("#search").fill("ORDERS OF quiet-2");
  await page.locator("[data-view=search]").waitFor();
  assert.equal(await page.locator("#controllers li").count(), 5);
});

inTab("a key's link shows that key alone, with its latest tries in a row", DESKTOP, async ({ page, open, screenshot }) => {
  await open();
  await page.locator("#attention").getByRole("link", { name: "default/web", exact: true }).click();
  await page.locator("#timeline li").nth(7).waitFor();
  const runs = await page.locator("#timeline li").allInnerTexts();
  const tries = runs.map((text) => Number(text.match(/try (\d+)/)?.[1] ?? 1));
  assert.deepEqual(tries, tries.map((_, position) => tries[0] - position));
  assert.ok(runs.every((text) => text.includes("cannot reach the registry")));
  await screenshot("key");
});

inTab("a controller has its sources, leader, next keys and notes", DESKTOP, async ({ open, row, screenshot }) => {
  await open("#/controller/deployment");
  await row("sources", "orders of deployment").getByText("synced").waitFor();
  await row("leases", "shop-0").getByText("this replica").waitFor();
  await row("scheduled", "rolling out").getByText(/^in 5\d min/).waitFor();
  await screenshot("controller");
  await row("notes", "waiting for 2 of 3 replicas").getByRole("link").click();
  await row("timeline", "waiting for 2 of 3 replicas").waitFor();
});

inTab("shards are grouped by holder, and a lost one is flagged", DESKTOP, async ({ page, open, edit, row }) => {
  edit((state) => {
    state.election.seats = ["shop-0", "shop-1", null, "shop-0"].map((holder) => ({ holder, term: 1, mine: holder === "shop-0" }));
    state.troubles.push({ part: "lock", controller: null, name: "shop", state: "lost", for: 75 });
  });
  await open("#/controller/payments");
  assert.match(await page.locator("#leases").innerText(), /shop-0\s+2 shards: 0, 3.*shop-1\s+1 shard: 1\s+vacant\s+1 shard: 2/s);
  assert.match(await row("attention", "").first().innerText(), /lost lease.*1 min 15 s ago/s);
});

inTab("a search says whether the key is queued, has no recent run, or cannot be looked up", DESKTOP, async ({ page, open, edit, row, screenshot }) => {
  await open();
  await page.locator("#search").fill(" stuck-4000 ");
  await row("now", "Waits for a worker").getByText("stuck-4000").waitFor();
  await page.locator("#search").fill(" mends itself");
  await row("timeline", "failed: gave up").waitFor();
  await screenshot("search");
  await page.locator("#search").fill("never heard of");
  await page.getByText("No recent run of a key with that text").waitFor();

  edit(null);
  await page.locator("#search").fill("default/web");
  await page.locator("main").getByText(/does not answer. Contact was last made at \d/).waitFor();
  assert.doesNotMatch(await page.locator("main").innerText(), /No recent run/);
  await page.goBack();
  await row("attention", "backlog").waitFor();
  assert.match(await page.locator("#notices").innerText(), /does not answer.*The page is as of \d/);
  await screenshot("no-contact");
  edit(() => {});
  await page.locator("#notices p").waitFor({ state: "detached" });
});

inTab("long times keep their minutes, and an idle controller has no latency", DESKTOP, async ({ open, edit, row }) => {
  edit((state) => {
    named(state, "payments").inHand = [{ key: "old", for: 90 * 60 + 59, stuck: true, note: null }];
  });
  await open();
  await row("attention", "for 1 h 30 min").waitFor();
  assert.match(await row("controllers", "quiet-24").innerText(), /latency\s+no runs/);
});

inTab("a very long key is cut, and keys that gave up do not hide one that is retried", DESKTOP, async ({ open, edit, row }) => {
  edit((state) => {
    const deployment = named(state, "deployment");
    deployment.gaveUp = Array.from({ length: 100 }, (_, number) => ({ ...deployment.gaveUp[0], key: `${number} ${"x".repeat(40_000)}` }));
    deployment.failing = deployment.gaveUp;
  });
  await open();
  await row("attention", "cannot reach the registry").waitFor();
  assert.ok((await row("attention", "0 xxx").boundingBox()).height < 200);
});

inTab("on a phone every view fits, and a failing key and its next try can be read", PHONE, async ({ page, open, row, screenshot }) => {
  for (const [name, fragment] of Object.entries({ controller: "/controller/deployment", key: "/key/deployment/default%2Fweb", search: "web", overview: "/" })) {
    await open(`#${fragment}`);
    await page.locator(`[data-view=${name}] li`).first().waitFor();
    const overflows = await page.evaluate(() =>
      [...document.querySelectorAll("html, main *:not(svg *, h2)")].filter((each) => each.scrollWidth > each.clientWidth + 1 && each.clientWidth > 0).map((each) => each.outerHTML),
    );
    assert.deepEqual(overflows, []);
    await screenshot(`phone-${name}`);
  }
  const failing = row("attention", "cannot reach the registry");
  const [key, nextTry] = await Promise.all([failing.locator(".key"), failing.getByText("next try")].map((part) => part.boundingBox()));
  assert.ok(key.height < 24 && nextTry.x + nextTry.width <= 390, JSON.stringify([key, nextTry]));
});

inTab("a key is retried and a controller paused, by keyboard", DESKTOP, async ({ page, open, row }) => {
  await open("#/key/deployment/mends%20itself");
  await row("now", "gave up").waitFor();
  await page.getByRole("button", { name: "Retry now" }).press("Enter");
  await row("timeline", "woken by a manual retry").getByText("done").waitFor();

  await open("#/controller/quiet-4");
  await page.getByRole("button", { name: "Pause" }).press("Enter");
  await row("attention", "paused").waitFor();
  await page.keyboard.press("Enter");
  await page.getByText("Nothing is failing").waitFor();

  await open("#/key/deployment/unknown");
  await page.getByRole("button", { name: "Retry now" }).click();
  await page.locator("#notices .bad").getByText("Not done: the key is not queued").waitFor();
});

inTab("another site cannot use the controls", DESKTOP, async ({ page }) => {
  const target = `${PAGE}pause?controller=quiet-5`;
  const site = createServer((_, response) => response.setHeader("content-type", "text/html").end(`<form method=post action="${target}"><button>Win</button>`));
  await once(site.listen(0, "127.0.0.1").unref(), "listening");
  await page.goto(`http://127.0.0.1:${site.address().port}/`);
  await page.evaluate(async (url) => {
    const send = (mode) => fetch(url, { method: "POST", mode, headers: { "Steadyloop-Control": "1" } });
    await Promise.allSettled([send("cors"), send("no-cors")]);
  }, target);
  await page.getByRole("button").click();
  await page.getByText("Controls do not take requests from another origin").waitFor();
  assert.equal(named(await (await fetch(`${PAGE}state.json`)).json(), "quiet-5").paused, false);
});
