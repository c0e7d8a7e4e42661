// One rule: its counter or its heaviest children, its burn, its terms, and what it has done.

/** @import {Activity, Rule} from "./types.js" */
import { seesAllOf, seesOnlyHome } from "./access.js";
import { reset } from "./actions.js";
import { describeShares } from "./alert-fields.js";
import { alertsIfAny, alertsPanel, MOST_ALERTS } from "./alerts.js";
import * as api from "./api.js";
import { creditable } from "./balance.js";
import { burnPanel } from "./burn.js";
import { capsInEffect, describeCaps, hasRaise, isRaise, planOf } from "./caps.js";
import { childRow, meters } from "./counters.js";
import { addCredit } from "./credit.js";
import { h, update } from "./dom.js";
import { editRule } from "./editor.js";
import { capitalised, count, moment } from "./format.js";
import { live, refresh } from "./live.js";
import { isBudget } from "./pace.js";
import { raise } from "./raise.js";
import { MOST_REFUSALS, refusalRows } from "./refusals.js";
import { removalLabel, remove } from "./remove.js";
import { badges, describe, isKeyed, label, members, overrides, per, ruleLink } from "./rules.js";
import {
  aside,
  badge,
  button,
  empty,
  heading,
  PAGE_SIZE,
  pager,
  panel,
  REACH,
  reachOf,
  rows,
  searchBox,
  subject,
  tile,
} from "./widgets.js";

/** An order of children that is older than this is said to be. */
const OLD_ORDER_MS = 30_000;
/** The most children that the API lists at once. */
const LONGEST_PAGE = 1000;
const SHOWN = 10;

/** @param {string} id @param {URLSearchParams} query */
export function rulePage(id, query) {
  const burn = h("div");
  const crowd = h("div");
  const below = h("div");
  const top = live(async () => {
    const activity = await api.activityOf(id);
    const rule = activity?.rule;
    const hasCrowd = rule && isKeyed(rule) && !rule.deny && !seesOnlyHome(rule);
    // The children load by themselves, since there may be a million to look through.
    if (!hasCrowd) crowd.replaceChildren();
    else if (!crowd.firstChild) crowd.append(...childList(activity));
    const hasBurn = rule && isBudget({ rule, templateRule: templateOf(activity) });
    if (!hasBurn) burn.replaceChildren();
    else if (!burn.firstChild) burn.append(burnPanel(id, query.get("child")));
    update(below, activity && (await details(activity)));
    if (!activity || !rule) {
      return empty(
        "There is no such rule",
        "It may have ended or been deleted.",
        h("a", { href: "#/rules" }, "All rules"),
      );
    }
    const title = [subject(label(rule)), rule.name && ` (${rule.name})`, ...badges(rule)];
    const template = templateOf(activity);
    const whose = isKeyed(rule) ? [" by ", subject(activity.status.child ?? "")] : [];
    return [
      heading(title, describe(rule, template), activity.may_edit && actions(activity)),
      underneath(rule, template),
      !hasCrowd &&
        !rule.deny &&
        panel(["In use", ...whose], REACH.cluster, meters(activity.status)),
    ];
  });
  return [top, burn, crowd, below];
}

/** The rule that this one overrides. @param {Activity} activity */
const templateOf = ({ rule, status }) =>
  status.rule.id === rule.id ? status.templateRule : undefined;

/** @param {Activity} activity */
function actions(activity) {
  const { rule } = activity;
  const template = templateOf(activity);
  const takesCredit = creditable({ rule, templateRule: template }).length > 0;
  const all = isKeyed(rule) ? " all" : "";
  const raising = isRaise(rule, template) ? "Change raise" : `Raise${all}`;
  return [
    !rule.deny && button(raising, () => raise({ rule }), { class: "primary" }),
    takesCredit && button("Add credit", () => addCredit({ rule })),
    !rule.deny && button(`Reset${all}`, () => reset({ rule })),
    button(hasRaise(rule) ? "Edit lasting rule" : "Edit", () => editRule(rule.id)),
    rule.source === "manual" && button(removalLabel(rule, template), () => remove(rule)),
  ];
}

/** What applies again when this rule ends or is deleted, nearest first. @param {Rule} rule @param {Rule} [template] */
function underneath(rule, template) {
  const facts = [];
  for (let under = rule.covers; under; under = under.covers) {
    const name = under.source === "config" ? "Config file" : "Lasting rule";
    facts.push(h("dt", {}, name), h("dd", {}, describe(under, template)));
  }
  if (template) {
    facts.push(h("dt", {}, "Template"), h("dd", {}, ruleLink(template), `: ${describe(template)}`));
  }
  return facts.length > 0 && panel("It lies over", null, h("dl", {}, facts));
}

/**
 * The page that these cursors lead to. If the order has changed since, it is cut from the present one.
 * @param {Rule} rule @param {string} search @param {string[]} trail
 */
async function pageOfChildren({ id }, search, trail) {
  try {
    return await api.children(id, { search, limit: PAGE_SIZE, after: trail.at(-1) ?? "" });
  } catch (error) {
    const offset = trail.length * PAGE_SIZE;
    const limit = offset + PAGE_SIZE;
    if (!api.isProblem(error, "order_changed") || limit > LONGEST_PAGE) throw error;
    const page = await api.children(id, { search, limit });
    return { ...page, children: page.children.slice(offset) };
  }
}

/** @param {Activity} activity */
function childList(activity) {
  const { rule } = activity;
  let search = "";
  /** What leads to each page up to the one shown, except the first. @type {string[]} */
  let cursors = [];
  const list = live(async () => {
    const trail = cursors;
    const { children, total, ranked_at, next } = await pageOfChildren(rule, search, trail);
    const items = children.map((status) => {
      const plan = planOf(status);
      return childRow(activity, status, plan && badge(`plan ${plan}`));
    });
    const none = search
      ? empty("Nobody matches", "Letter case matters. One with nothing counted now is not listed.")
      : empty(`No ${members(rule)} counted yet`, "Each appears with its first request.");
    const offset = trail.length * PAGE_SIZE;
    const page = { offset, shown: children.length, hasMore: !!next, total: search ? 0 : total };
    const pages = pager(page, (wanted) => {
      cursors = wanted > offset && next ? [...trail, next] : trail.slice(0, -1);
      refresh(list);
    });
    const shown =
      total > 0 && h("footer", {}, aside(`${count(children.length)} of ${count(total)}`));
    const isOld = api.now() - Date.parse(ranked_at) > OLD_ORDER_MS;
    return panel(
      `Heaviest ${members(rule)}`,
      REACH.cluster,
      isOld && aside(`The counts are live. The order is that of ${moment(ranked_at)}.`),
      rows(items, none),
      pages ?? shown,
    );
  });
  const box = searchBox(`Search ${members(rule)}`, "", (text) => {
    search = text;
    cursors = [];
    refresh(list);
  });
  return [h("div", { class: "toolbar" }, box), list];
}

/** Narrows the latest refusals to those that a rule can have made. @param {Rule} rule */
const searchFor = ({ scope, subject }) =>
  scope === "user_path" ? subject.replace(/\/\*.*/, "") : undefined;

/** @param {Activity} activity */
async function details(activity) {
  const { rule } = activity;
  const template = templateOf(activity);
  const [list, alerts] = await Promise.all([
    api.refusals({ search: searchFor(rule), limit: MOST_REFUSALS }),
    alertsIfAny(MOST_ALERTS),
  ]);
  const refusals = list.refusals.filter((it) => it.rule.id === rule.id);
  const own = alerts?.filter(({ data }) => data.rule.id === rule.id || overrides(data.rule, rule));
  const hasAlerts = own && (own.length > 0 || Boolean(rule.alert_at ?? template?.alert_at));
  return h(
    "div",
    { class: "columns" },
    h(
      "div",
      {},
      seesAllOf(rule) && decisions(activity),
      refusals.length > 0 && panel("Latest refusals", reachOf(list), refusalRows(refusals, SHOWN)),
    ),
    h(
      "div",
      {},
      hasAlerts && alertsPanel(own.slice(0, SHOWN)),
      panel("Terms", null, terms(rule, template)),
    ),
  );
}

/** @param {Activity} activity */
function decisions({ rule, admitted, refused }) {
  const totals = h(
    "div",
    { class: "tiles" },
    tile("Admitted", count(admitted), "since the start"),
    tile(
      rule.shadow ? "Would have refused" : "Refused",
      count(refused),
      "since the start, or a switch of Shadow",
    ),
  );
  return panel("Decisions", REACH.instance, totals);
}

/** @param {Rule} rule @param {Rule} [templateRule] */
function terms(rule, templateRule) {
  const plans = Object.keys({ ...templateRule?.plans, ...rule.plans });
  const window = rule.window ?? templateRule?.window;
  const facts = [
    ["Source", rule.source === "config" ? "The config file" : "Set here or through the API"],
    ["Window", window && capitalised(window)],
    ["Time zone", window === "calendar" && (rule.time_zone ?? templateRule?.time_zone ?? "UTC")],
    ["Billing day", (rule.billing_day ?? templateRule?.billing_day)?.toString()],
    ...plans.map((plan) => [
      `Plan ${plan}`,
      `${describeCaps(capsInEffect({ rule, templateRule }, plan))} ${per(rule)}`,
    ]),
    ["Alerts at", describeShares(rule.alert_at ?? templateRule?.alert_at)],
    ["Cache reads", rule.count_cached === false && "Not counted"],
    ["Holds", rule.strict && "Strict"],
    ["Tolerance", rule.tolerance],
    [hasRaise(rule) ? "Raise ends" : "Ends", rule.expires_at && moment(rule.expires_at)],
    ["Changed", moment(rule.updated_at)],
    ["Id", rule.id],
  ];
  const shown = facts.filter(([, value]) => value);
  return h(
    "dl",
    {},
    shown.map(([name, value]) => [h("dt", {}, name || ""), h("dd", {}, value || "")]),
  );
}
