// Managed keys.

import assert from "node:assert/strict";
import {
  adminToken,
  call,
  confirm,
  dialog,
  follow,
  open,
  page,
  press,
  see,
  signIn,
  type,
} from "./driver.js";

export async function lifeOfAKey() {
  await signIn(adminToken);
  await follow("Keys");
  await see("No keys yet");
  await press("New key");
  await type("User path", "/team/ann");
  await type("Name", "<b>laptop</b>");
  await confirm("Create key");
  const key = await dialog.getByLabel("Key", { exact: true }).inputValue();
  await confirm("Done");
  await see(`ends in ${key.slice(-4)}`);
  assert.ok(!(await page.content()).includes(key));
  assert.equal((await call("GET", "/v1/usage", undefined, key)).status, 200);

  await press("Revoke <b>laptop</b>");
  await confirm("Revoke key");
  await see("No keys yet");
  assert.equal((await call("GET", "/v1/usage", undefined, key)).status, 401);
}

export async function repeatedPresses() {
  await open("/keys");
  await press("New key");
  await type("User path", "/team/ann");
  await page.keyboard.press("Enter");
  const secret = dialog.getByLabel("Key", { exact: true });
  const key = await secret.inputValue();
  await page.keyboard.press("Enter");
  // The second click of a double one, wherever the first has put the button.
  await dialog.getByRole("button", { name: "Done" }).dispatchEvent("click", { detail: 2 });
  await see(`ends in ${key.slice(-4)}`);
  assert.equal(await page.locator("dialog[open] [name=key]").inputValue(), key);
  assert.equal((await call("GET", "/api/v1/keys")).json.keys.length, 1);
  await confirm("Done");
}
