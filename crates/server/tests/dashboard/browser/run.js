// Runs the scenario that `browser.rs` names, such as `keys/lifeOfAKey`.

import assert from "node:assert/strict";
import { browser, faults, page, scenario, url } from "./driver.js";

try {
  const [topic, name = ""] = scenario.split("/");
  const scenarios = await import(`./${topic}.js`);
  await page.goto(url);
  await scenarios[name]();
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(faults, `\nThe page showed:\n${await page.locator("body").innerText()}`);
  throw error;
} finally {
  await browser.close();
}
