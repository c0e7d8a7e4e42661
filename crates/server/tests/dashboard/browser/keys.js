// Managed keys.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { sha256 } from "../../../src/dashboard/assets/sha256.js";
import {
  adminToken,
  call,
  confirm,
  dialog,
  follow,
  open,
  page,
  press,
  put,
  see,
  seeBeside,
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
  // A closed dialog has no role any more, but leaves the page only with its `close` event.
  await page.locator("dialog").waitFor({ state: "detached" });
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

/** @param {string} name @returns {Promise<string>} */
const createKey = async (name) =>
  (await call("POST", "/api/v1/keys", { user_path: "/team", name })).json.key;

export async function lastOfAPage() {
  await Promise.all(Array.from({ length: 51 }, (_, number) => createKey(`key ${number}`)));
  await open("/keys");
  await press("Next");
  await see("51–51");
  const revoke = page.getByRole("listitem").getByRole("button", { name: "Revoke" });
  await revoke.click();
  await confirm("Revoke key");
  await revoke.nth(49).waitFor();
}

export async function pastedKey() {
  for (let length = 0; length < 130; length++) {
    const text = "é".padEnd(length, "k");
    assert.equal(sha256(text), createHash("sha256").update(text).digest("hex"));
  }
  const [key] = await Promise.all([createKey("leaked"), createKey("safe")]);
  await open("/keys");
  await see("safe");
  // As on plain HTTP, off loopback.
  await page.evaluate(() => Object.defineProperty(crypto, "subtle", { value: undefined }));
  /** @type {string[]} */
  const sent = [];
  page.on("request", (request) => sent.push(`${request.url()} ${request.postData()}`));

  await type("Search keys", `tw-another-key-that-ends-in-${key.slice(-4)}`);
  await see("No key matches");
  await type("Search keys", ` ${key} `);
  await see("leaked");
  assert.equal(await page.getByRole("listitem").count(), 1);
  assert.ok(![page.url(), ...sent].join().includes(key));
}

export async function editedKey() {
  await put({ user_path: "/team", period: "month", max_cost: 5 });
  const key = await createKey("laptop");
  await open("/keys");
  await see("never used");
  await press("Edit laptop");
  await type("User path", "/nowhere/ann");
  await type("Billing day", "32");
  await press("Save key");
  await seeBeside("Billing day", /1 to 31/);
  await type("Billing day", "22");
  await type("Expires on", "2999-01-01");
  await confirm("Save key");
  await see(/^Saved laptop\. .*no rule/i);
  await see("renews on the 22nd");
  await see("expires in");
  assert.equal((await call("GET", "/v1/usage", undefined, key)).status, 200);

  await press("Edit laptop");
  await type("Expires on", "");
  await type("Expires at", "");
  await confirm("Save key");
  const [saved] = (await call("GET", "/api/v1/keys")).json.keys;
  assert.deepEqual([saved.user_path, saved.billing_day], ["/nowhere/ann", 22]);
  assert.ok(!saved.expires_at);
}

/** @param {string} text */
async function importFile(text) {
  const file = { name: "staff.csv", mimeType: "text/csv", buffer: Buffer.from(text) };
  await page.getByLabel("CSV file").setInputFiles(file);
  await press("Create keys");
}

export async function staffFile() {
  await open("/keys");
  await press("Import CSV");
  await importFile("user_path,name\n/team/ann,Ann\n/team/..,Bob\n");
  await see(/line 3/i);
  const downloaded = page.waitForEvent("download");
  await importFile('user_path,name\n/team/ann,"=SUM(1,""2"")"\n/team/bob,Bob\n/team-b/cy,Cy\n');
  const file = await readFile(await (await downloaded).path(), "utf8");
  assert.ok(file.includes(`"/team/ann","'=SUM(1,""2"")"`), file);
  const keys = file.match(/tw-[\w-]+/g) ?? [];
  const statuses = () =>
    Promise.all(keys.map(async (key) => (await call("GET", "/v1/usage", undefined, key)).status));
  assert.deepEqual(await statuses(), [200, 200, 200]);
  await see("No rule covers 3 of them");
  await confirm("Done");

  await press("Revoke keys");
  await type("Or user path", "team/");
  await press("Revoke");
  await confirm("Revoke 2 keys");
  await see("Revoked 2 keys");
  assert.deepEqual(await statuses(), [401, 401, 200]);
  await press("Revoke keys");
  await type("Whole key", keys[2] ?? "");
  await press("Revoke");
  await see("Revoked 1 key: Cy.");
  assert.deepEqual(await statuses(), [401, 401, 401]);
}
