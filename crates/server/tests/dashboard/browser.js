// Drives the dashboard as its users do. `browser.rs` starts the server and names the scenario.

import assert from "node:assert/strict";
import { chromium } from "playwright-core";

const [executablePath, scenario = "", url = "", adminToken = "", serviceToken = ""] =
  process.argv.slice(2);

const browser = await chromium.launch({
  executablePath,
  args: ["--disable-gpu", "--disable-quic"],
});
const page = await browser.newPage();
page.setDefaultTimeout(60_000);
const dialog = page.getByRole("dialog");

/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => {
  // The browser also logs each answer with an error status, and the scenarios cause some.
  const isFault = message.type() === "error" && !/status of 40[01349]/.test(message.text());
  if (isFault) faults.push(message.text());
});
page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));

/** @param {string} method @param {string} path @param {object} [body] */
async function call(method, path, body, token = adminToken) {
  const headers = { authorization: `Bearer ${token}` };
  const answer = await fetch(url + path, { method, headers, body: body && JSON.stringify(body) });
  return { status: answer.status, json: await answer.json() };
}

/** The statuses of some requests in a row. @param {object} request @param {number} times */
async function acquire(request, times = 1) {
  const statuses = [];
  while (statuses.length < times)
    statuses.push((await call("POST", "/api/v1/acquire", request)).status);
  return statuses;
}

/** @param {string | RegExp} text */
const see = (text) => page.getByText(text).first().waitFor();

/** @param {string} name */
const press = (name) => page.getByRole("button", { name, exact: true }).first().click();

/** @param {string} name */
const follow = (name) => page.getByRole("link", { name, exact: true }).first().click();

/** @param {string} label @param {string} text */
const type = (label, text) => page.getByLabel(label, { exact: true }).fill(text);

/** Sends the open dialog's form, which must be accepted. @param {string} verb */
async function confirm(verb) {
  const send = dialog.getByRole("button", { name: verb });
  await send.click();
  await send.waitFor({ state: "detached" });
}

/** @param {string} label @param {RegExp} problem */
async function seeBeside(label, problem) {
  const field = page.locator(".field", { has: page.getByLabel(label, { exact: true }) });
  await field.getByRole("alert").getByText(problem).waitFor();
}

/** @param {string} token */
async function signIn(token) {
  await type("Admin token", token);
  await press("Sign in");
}

async function lifeOfARule() {
  await signIn("a-wrong-token");
  await seeBeside("Admin token", /not this server's/);
  await signIn(serviceToken);
  await seeBeside("Admin token", /service token/);
  await signIn(adminToken);
  await see("Healthy");

  await page.keyboard.press("n");
  await type("Subject", "/shop");
  await dialog.locator("[name=period]").selectOption("day");
  await press("Create rule");
  await seeBeside("Subject", /such a rule already/);
  await type("Subject", "/team");
  await type("Requests", "1,5");
  await press("Create rule");
  await seeBeside("Requests", /whole number/);
  await type("Requests", "3");
  await type("Tokens", "0");
  await press("Create rule");
  await seeBeside("Tokens", /Must be positive/);
  assert.equal((await call("GET", "/api/v1/rules")).json.rules.length, 3);
  await type("Tokens", "5k");
  await confirm("Create rule");
  await see("0 of 3 requests");

  const ann = { user_path: "/team/ann", input_tokens: 100 };
  assert.deepEqual(await acquire(ann, 4), [200, 200, 200, 429]);
  await see("3 of 3 requests");
  await see("300 held · 4,700 left");
  await see("too many requests");

  await press("Raise");
  await type("Requests", "4");
  await confirm("Raise limit");
  await see("3 of 4 requests");
  assert.deepEqual(await acquire(ann, 2), [200, 429]);

  await press("Reset");
  await confirm("Reset counts");
  await see("0 of 4 requests");
  assert.deepEqual(await acquire(ann), [200]);

  await press("Edit");
  await type("Requests", "7");
  await confirm("Save rule");
  await see("1 of 7 requests");
  await press("Delete");
  await confirm("Delete rule");
  await see("1 of 3 requests");
  await follow("/team");
  await press("Delete");
  await confirm("Delete rule");
  await see("3 rules");

  await page.context().setOffline(true);
  await see("The server cannot be reached. These figures are old.");
  await press("Sign out");
  await see("Admin token");
  const isExpected = (/** @type {string} */ fault) => fault.includes("ERR_INTERNET_DISCONNECTED");
  faults.splice(0, Infinity, ...faults.filter((fault) => !isExpected(fault)));
}

async function onCall() {
  const [acme, other] = [{ user_path: "/app/acme", plan: "pro" }, { user_path: "/app/other" }];
  assert.deepEqual(await acquire(acme, 5), [200, 200, 200, 200, 429]);
  assert.deepEqual(await acquire(other, 3), [200, 200, 429]);
  await page.goto(`${url}/#token=${adminToken}`);
  await see("Healthy");
  assert.ok(!page.url().includes(adminToken));

  await page.getByRole("searchbox").fill("acme");
  await press("Explain");
  await see("Did you mean");
  await follow("/app/acme");
  await see("Refused now");
  await see("limit of 4 requests per day");
  await press("Raise /app/acme");
  await dialog.getByLabel("Until").selectOption("");
  await see("comes on top of these caps");
  await dialog.getByLabel("Until").selectOption({ index: 1 });
  await see("less what is used already");
  await type("Requests on plan pro", "4");
  await press("Raise limit");
  await seeBeside("Requests on plan pro", /more than the 4 used/);
  await type("Requests on plan pro", "8");
  await confirm("Raise limit");
  await see("Allowed now");
  assert.deepEqual([await acquire(acme), await acquire(other)], [[200], [429]]);
  const [{ rule }] = (await call("GET", "/api/v1/status?user_path=/app/acme")).json.statuses;
  assert.deepEqual([rule.override, rule.plans.pro.max_requests], [true, 4]);
  assert.deepEqual(await acquire(acme, 4), [200, 200, 200, 429]);
  assert.ok(Date.parse(rule.expires_at) - Date.now() <= 25 * 3_600_000);

  await follow("Rules");
  await follow("/app");
  await page.getByLabel("Search children").fill("oth");
  await see("1 of 2 in this instance's memory");
  await press("Reset /app/other");
  await confirm("Reset counts");
  assert.deepEqual(await acquire(other), [200]);

  const shop = { user_path: "/shop", input_tokens: 50 };
  assert.deepEqual(await acquire(shop, 2), [200, 429]);
  await follow("Refusals");
  await see("shadow: too many tokens");
  await follow("Rules");
  await page.getByLabel("Search rules").fill("SHOP");
  await see("2 rules");
  await press("Raise /shop");
  await confirm("Raise limit");
  await see(/^ends in/);
  assert.deepEqual(await acquire(shop, 2), [200, 429]);
}

async function everyKindOfRule() {
  const expires_at = new Date(Date.now() + 3_600_000).toISOString();
  const plans = { pro: { max_cost: 99.5 }, free: { max_input_tokens: 10 } };
  const { json } = await call("PUT", "/api/v1/rules", [
    {
      user_path: "/eng/*",
      per_child: true,
      period: "day",
      time_zone: "Asia/Tokyo",
      max_cost: 0.25,
      plans,
    },
    {
      user_path: "/app/vip",
      override: true,
      period: "day",
      max_tokens: 9,
      count_cached: false,
      expires_at,
    },
    { user_path: "/interns", only_model: ["opus-*", "o3"], only_provider: ["east"], deny: true },
    { provider: "Local", period: "concurrent", max_requests: 8, tolerance: 0 },
    {
      model: "openai/GPT-4o",
      name: "trial",
      period: "5m",
      max_output_tokens: 90_000,
      shadow: true,
    },
    {
      category: "search",
      period: "second",
      window: "bucket",
      max_requests: 5,
      burst: 20,
      tolerance: "2.5%",
    },
  ]);
  await signIn(adminToken);
  await see("Healthy");
  for (const rule of json.rules) {
    await page.goto(`${url}/#/rules/${rule.id}`);
    await see(rule.id);
    await press("Edit");
    await confirm("Save rule");
    const saved = (await call("GET", `/api/v1/rules/${rule.id}`)).json;
    assert.deepEqual({ ...saved, updated_at: rule.updated_at }, rule);
  }
}

async function lifeOfAKey() {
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

async function oddSubjects() {
  const markup = `<img src=x onerror="document.title='ran'">&amp;`;
  const [parent, child] = [`/${markup}`, `/${markup}/\u202e${markup}`];
  const shownChild = child.replace("\u202e", "\\u{202e}");
  const rule = { user_path: parent, name: markup, per_child: true, period: "day", max_requests: 1 };
  await call("PUT", "/api/v1/rules", { ...rule, plans: { [markup]: { max_requests: 2 } } });
  assert.deepEqual(await acquire({ user_path: child }, 2), [200, 429]);

  /** @param {string} text */
  async function seeAsText(text) {
    await page.locator("main, dialog").last().getByText(text).first().waitFor();
    assert.equal(await page.locator("img:not(.logo img)").count(), 0);
  }
  await signIn(adminToken);
  for (const name of ["Overview", "Refusals", "Rules"]) {
    await follow(name);
    await page.getByRole("heading", { name, exact: true }).waitFor();
    await seeAsText(shownChild);
  }
  await follow(`${parent} (${markup})`);
  await seeAsText(`Plan ${markup}`);
  await follow(shownChild);
  await seeAsText(`Rate limit exceeded for user path ${shownChild}`);
  await press(`Raise ${child}`);
  await dialog.waitFor();
  await seeAsText(`Only ${shownChild} is raised`);
  await confirm("Raise limit");
  await seeAsText("Allowed now");

  await type("User path", "/\x1b[31mred");
  await press("Explain");
  await seeBeside("User path", /control character/);
  await page.goto(`${url}/#/rules?only=${encodeURIComponent("\x1b[31mred")}`);
  await seeAsText("[31mred");
  assert.ok(!(await page.locator("body").innerText()).includes("\x1b"));
}

/** @type {Record<string, () => Promise<void>>} */
const SCENARIOS = { lifeOfARule, onCall, everyKindOfRule, lifeOfAKey, oddSubjects };

try {
  await page.goto(url);
  await (SCENARIOS[scenario] ?? assert.fail(`there is no scenario ${scenario}`))();
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(faults, `\nThe page showed:\n${await page.locator("body").innerText()}`);
  throw error;
} finally {
  await browser.close();
}
