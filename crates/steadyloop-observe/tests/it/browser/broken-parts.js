const assert = require("node:assert/strict");
const { DESKTOP, inTab } = require("./session.js");

inTab("each broken part has a row, and there are no controls unless they are on", DESKTOP, async ({ page, open, screenshot }) => {
  await open();
  const kinds = await page.locator("#attention .pill").allTextContents();
  for (const kind of ["failing source", "stuck source", "failing task", "stuck lock", "stuck helper"]) {
    assert.ok(kinds.includes(kind), `no ${kind} among ${kinds}`);
  }
  assert.match(await page.locator("#attention").innerText(), /<\/script><b>secret<\/b>/);
  await screenshot("broken-parts");
  await page.locator("#controllers").getByRole("link", { name: "Doomed" }).click();
  await page.locator("#sources li", { hasText: "refused" }).getByText("failing").waitFor();
  assert.equal(await page.locator("main button").count(), 0);
});
