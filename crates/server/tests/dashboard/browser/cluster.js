// Several instances.

import assert from "node:assert/strict";
import { open, page } from "./driver.js";

export async function differingFiles() {
  await open("/");
  const files = page.locator(".panel", { hasText: "different config files" }).getByRole("listitem");
  await files.first().waitFor();
  const [newer = "", own = ""] = await files.allInnerTexts();
  assert.match(newer, /wins\s+1 rule on 1 instance/);
  assert.match(own, /this instance's\s+3 rules on 1 instance/);
}
