// What is learned of providers.

import assert from "node:assert/strict";
import { open, page } from "./driver.js";

export async function limitsAndRests() {
  await open("/");
  const body = JSON.stringify({ model: "<b>big", messages: [] });
  const call = await fetch(new URL("/v1/chat/completions", page.url()), { method: "POST", body });
  assert.equal(call.status, 200);
  await page.getByText("500 requests a minute").waitFor();
  const [first = "", second = ""] = await page.locator(".provider").allInnerTexts();
  assert.match(first, /old\s+1 call, 1 error, 1 rest, 1 failover\.\s+<b>big\s*key rejected/);
  assert.match(second, /new\s+1 call, no errors\.\s+<b>big\s+500 requests a minute, \d+ left/);
}
