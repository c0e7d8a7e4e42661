// Raising one child, one caller or a whole rule.

import assert from "node:assert/strict";
import {
  acquire,
  choose,
  confirm,
  dialog,
  follow,
  open,
  page,
  patch,
  press,
  put,
  ruleOf,
  see,
  spend,
  statusOf,
  type,
  watchWrites,
} from "./driver.js";

const BUDGET = { user_path: "/eng", per_child: true, period: "month", max_cost: 50 };

export async function typedTotal() {
  await put({ ...BUDGET, max_requests: 1000 });
  await spend("/eng/ann", 45);
  await open("/explain?user_path=/eng/ann");
  const writes = watchWrites();
  await press("Raise /eng/ann");
  // The fullest cap has the focus, with its offer selected.
  await dialog.waitFor();
  await page.keyboard.type("80");
  await spend("/eng/ann", 5);
  await confirm("Raise limit");
  await see("$50 of $80");
  const named = Object.keys(writes[0]?.[1] ?? {}).filter((name) => name.startsWith("max_"));
  assert.deepEqual(named, ["max_cost"]);

  await spend("/eng/ann", 30);
  await press("Raise /eng/ann");
  await type("US dollars", "100");
  await confirm("Save raise");
  await spend("/eng/ann", 19);
  assert.deepEqual(await acquire({ user_path: "/eng/ann" }), [200]);
  await spend("/eng/ann", 1);
  assert.deepEqual(await acquire({ user_path: "/eng/ann" }), [429]);
  await see("$100 of $100");
}

export async function raisedChildEverywhere() {
  const template = await put(BUDGET);
  await spend("/eng/ann", 50);
  const raise = { user_path: "/eng/ann", override: true, period: "month", max_cost: 80 };
  const id = await put({ ...raise, expires_at: "2099-03-01T03:00:00Z" });
  await spend("/eng/ann", 10);
  const pages = [
    "/",
    "/rules",
    "/explain?user_path=/eng/ann",
    `/rules/${template}`,
    `/rules/${id}`,
  ];
  for (const address of pages) {
    await open(address);
    const figures = page.locator(".meters", { hasText: "$60 of $80" }).first();
    await figures.getByText(/Raised from \$50 until Mar 1/).waitFor();
  }

  await open("/rules?search=/eng");
  const templateRow = page.getByRole("listitem").filter({ hasText: "$50 a month for each child" });
  await templateRow.getByText("$60 of $80").waitFor();
  await follow("/eng");
  await press("Reset /eng/ann");
  await see("It has used $60.");
  await confirm("Reset counts");
  await see("$0 of $80");
}

export async function oneCallerOrMatch() {
  await put({ category: "search", period: "day", max_requests: 1 });
  await put({ user_path: "/orgs/*/bots", period: "day", max_requests: 1 });
  await put({ category: "login", period: "day", max_requests: 1 });
  await put({ user_path: "/teams/*", per_child: true, period: "day", max_requests: 1 });
  await put({ user_path: "/pool", per_child: true, period: "concurrent", max_requests: 1 });
  const cases = [
    {
      who: "ip:2001:db8::/64",
      raised: { category: "login", caller: "ip:2001:db8::7" },
      other: { category: "login", caller: "ip:2001:db9::7" },
    },
    {
      who: "/teams/a/ann",
      raised: { user_path: "/teams/a/ann" },
      other: { user_path: "/teams/b/ann" },
    },
    { who: "/pool/ann", raised: { user_path: "/pool/ann" }, other: { user_path: "/pool/bob" } },
    {
      who: "u:ann",
      raised: { category: "search", caller: "u:ann" },
      other: { category: "search", caller: "u:bob" },
    },
    {
      who: "/orgs/a/bots",
      raised: { user_path: "/orgs/a/bots/x" },
      other: { user_path: "/orgs/b/bots" },
    },
  ];
  for (const { who, raised, other } of cases) {
    assert.deepEqual(await acquire(raised, 2), [200, 429]);
    await open("/rules");
    await press(`Raise ${who}`);
    await type("Requests", "3");
    await confirm("Raise limit");
    assert.deepEqual(await acquire(raised, 3), [200, 200, 429]);
    assert.deepEqual(await acquire(other, 2), [200, 429]);
  }
}

export async function lifeOfARaise() {
  const template = await put(BUDGET);
  await spend("/eng/ann", 50);
  await open(`/rules/${template}`);
  await press("Raise /eng/ann");
  await type("US dollars", "Unlimited");
  await dialog.getByLabel("Until").selectOption({ index: 2 });
  await confirm("Raise limit");
  await spend("/eng/ann", 900);
  assert.deepEqual(await acquire({ user_path: "/eng/ann" }), [200]);
  await see("$950 usedno limit");

  const { id } = (await statusOf("/eng/ann")).rule;
  await press("Raise /eng/ann");
  await choose("Until", "another");
  await type("Ends on", "2099-03-01");
  await patch(id, { max_cost: 2000 });
  await press("Save raise");
  await see("changed meanwhile, so nothing was saved. It is now $2,000 a month.");
  await confirm("Save raise");
  const { max_cost, expires_at } = await ruleOf(id);
  assert.deepEqual([max_cost, expires_at], [2000, "2099-03-01T15:00:00Z"]);

  await press("Raise /eng/ann");
  await press("End raise now");
  await confirm("Return to the template");
  await see("$950 of $50");
  assert.deepEqual(await acquire({ user_path: "/eng/ann" }), [429]);
}

export async function raiseOfAPlan() {
  const plans = { pro: { max_requests: 20, max_tokens: 900 }, team: { max_requests: 40 } };
  const id = await put({ user_path: "/team", period: "day", max_requests: 10, plans });
  await open(`/rules/${id}`);
  await press("Raise");
  await type("Requests", "10");
  await type("Requests on plan pro", "25");
  await type("Tokens on plan pro", "900");
  await type("Requests on plan team", "40");
  await confirm("Raise limit");
  await patch(id, { max_requests: 12, plans: { pro: { max_tokens: 800 } } });
  const rule = await ruleOf(id);
  assert.equal(rule.max_requests, 12);
  assert.deepEqual(rule.plans, { ...plans, pro: { max_requests: 25, max_tokens: 800 } });
  assert.equal(rule.covers.plans.pro.max_requests, 20);
}

export async function childrenWithOtherRules() {
  await put({
    user_path: "/orgs/*",
    per_child: true,
    period: "month",
    max_cost: 5,
    max_requests: 9,
  });
  await put({ user_path: "/orgs/*/vip", override: true, period: "month", max_requests: 70 });
  await spend("/orgs/a/vip", 5);
  await open("/explain?user_path=/orgs/a/vip");
  await press("Raise /orgs/a/vip");
  await confirm("Raise limit");
  const limitsOf = async (/** @type {string} */ path) => {
    const { cost, requests } = (await statusOf(path)).limits;
    return [cost, requests];
  };
  assert.deepEqual(await limitsOf("/orgs/a/vip"), [10, 70]);
  assert.deepEqual(await limitsOf("/orgs/b/vip"), [5, 70]);

  const template = await put(BUDGET);
  const own = await put({ user_path: "/eng/ann", period: "month", max_cost: 20 });
  await spend("/eng/ann", 1);
  await spend("/eng/*", 1);
  await open(`/rules/${template}`);
  await press("Raise /eng/*");
  await see("cannot be raised alone");
  await press("Raise /eng/ann");
  await press("Raise limit");
  await see("has a rule of its own for this period");
  assert.equal((await ruleOf(own)).max_cost, 20);
}

export async function raiseInShadow() {
  const id = await put({ ...BUDGET, shadow: true });
  await spend("/eng/ann", 50);
  await open(`/rules/${id}`);
  await press("Raise /eng/ann");
  await confirm("Raise limit");
  await spend("/eng/ann", 70);
  await see("$120 of $100");
  assert.deepEqual(await acquire({ user_path: "/eng/ann" }), [200]);
}
