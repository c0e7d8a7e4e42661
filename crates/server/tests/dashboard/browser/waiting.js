// Requests that wait for room.

import assert from "node:assert/strict";
import { call, confirm, dialog, open, page, press, put, ruleOf, see, url } from "./driver.js";

export async function aBatchWaits() {
  const id = await put({ user_path: "/gpu", period: "concurrent", max_requests: 1 });
  const ask = { user_path: "/gpu/<b>batch", priority: "background", max_wait_seconds: 600 };
  const first = await call("POST", "/api/v1/acquire", ask);
  const second = call("POST", "/api/v1/acquire", ask);
  await open("/");
  await see("Waiting for room");
  await see("/gpu/<b>batch");
  await see("background");

  await page.goto(`${url}/#/rules/${id}`);
  await see("1 waiting");
  await press("Edit");
  await dialog.locator("summary").click();
  await press("Add a weight");
  await dialog.locator("[name='weight0.path']").fill("gpu/chat/");
  await dialog.locator("[name='weight0.weight']").fill("3");
  await confirm("Save rule");
  await see("weighted");
  assert.deepEqual((await ruleOf(id)).weights, { "/gpu/chat": 3 });

  await call("POST", "/api/v1/settle", first.json);
  assert.equal((await second).status, 200);
  await page.getByText("1 waiting").waitFor({ state: "detached" });
}
