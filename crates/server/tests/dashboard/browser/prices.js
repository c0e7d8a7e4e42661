// The price table.

import assert from "node:assert/strict";
import { open, page } from "./driver.js";

export async function guesses() {
  await open("/");
  const items = page.locator(".panel", { hasText: "built-in table" }).getByRole("listitem");
  await items.first().waitFor();
  const [table = "", guess = ""] = await items.allInnerTexts();
  assert.match(table, /The built-in table of \d{4}-\d\d-\d\d/);
  assert.match(guess, /claude-opus-<b>19\s*guessed\s+Charged as claude-/);
}
