// One rule: its counter or its heaviest children, its terms and its refusals.

/** @import {Activity, Rule} from "./types.js" */
import { remove, reset } from "./actions.js";
import * as api from "./api.js";
import { childRow, meters } from "./counters.js";
import { h, update } from "./dom.js";
import { edit } from "./editor.js";
import { capitalised, count, moment } from "./format.js";
import { live, refresh } from "./live.js";
import { raise } from "./raise.js";
import { refusalRows } from "./refusals.js";
import { badges, describe, describeCaps, isKeyed, label, members, per, planOf } from "./rules.js";
import {
  aside,
  badge,
  button,
  empty,
  heading,
  PAGE_SIZE,
  panel,
  REACH,
  rows,
  searchBox,
  subject,
  tile,
} from "./widgets.js";

/** @param {string} id */
export function rulePage(id) {
  const crowd = h("div");
  const below = h("div");
  const top = live(async () => {
    const [{ rules }, refusals] = await Promise.all([api.activity({ search: id }), api.refusals()]);
    const activity = rules.find(({ status }) => status.rule.id === id);
    const rule = activity?.status.rule;
    const hasCrowd = rule && isKeyed(rule) && !rule.deny;
    // The children load by themselves, since there may be a million to look through.
    if (!hasCrowd) crowd.replaceChildren();
    else if (!crowd.firstChild) crowd.append(...childList(rule));
    update(
      below,
      activity &&
        details(
          activity,
          refusals.filter((it) => it.rule.id === id),
        ),
    );
    if (!activity || !rule) {
      return empty(
        "There is no such rule",
        "It may have ended or been deleted.",
        h("a", { href: "#/rules" }, "All rules"),
      );
    }
    const title = [subject(label(rule)), rule.name && ` (${rule.name})`, ...badges(rule)];
    return [
      heading(title, describe(rule), actions(rule)),
      !hasCrowd && !rule.deny && panel("In use", REACH.cluster, meters(activity.status)),
    ];
  });
  return [top, crowd, below];
}

/** @param {Rule} rule */
function actions(rule) {
  const all = isKeyed(rule) ? " all" : "";
  return [
    !rule.deny && button(`Raise${all}`, () => raise(rule.id), { class: "primary" }),
    !rule.deny && button(`Reset${all}`, () => reset(rule, null)),
    button("Edit", async () => edit(await api.rule(rule.id))),
    rule.source === "manual" && button("Delete", () => remove(rule)),
  ];
}

/** @param {Rule} rule */
function childList(rule) {
  let search = "";
  const list = live(async () => {
    const { children, total } = await api.children(rule.id, { search, limit: PAGE_SIZE });
    const items = children.map((status) => {
      const plan = planOf(status);
      return childRow(status, plan && badge(`plan ${plan}`));
    });
    const none = search
      ? empty("Nobody matches", "Letter case matters. One with nothing counted now is not listed.")
      : empty(`No ${members(rule)} counted yet`, "Each appears with its first request.");
    const shown = aside(`${count(children.length)} of ${count(total)} in this instance's memory`);
    return panel(
      `Heaviest ${members(rule)}`,
      REACH.cluster,
      rows(items, none),
      total > 0 && h("footer", {}, shown),
    );
  });
  const box = searchBox(`Search ${members(rule)}`, "", (text) => {
    search = text;
    refresh(list);
  });
  return [h("div", { class: "toolbar" }, box), list];
}

/** @param {Activity} activity @param {import("./types.js").Refusal[]} refusals */
function details({ status: { rule }, admitted, refused }, refusals) {
  const totals = h(
    "div",
    { class: "tiles" },
    tile("Admitted", count(admitted), "since the start"),
    tile(rule.shadow ? "Would have refused" : "Refused", count(refused), "since the start"),
  );
  const decisions = panel(
    "Decisions",
    REACH.instance,
    totals,
    refusals.length > 0 && refusalRows(refusals, 10),
  );
  return h("div", { class: "columns" }, decisions, panel("Terms", null, terms(rule)));
}

/** @param {Rule} rule */
function terms(rule) {
  const plans = Object.entries(rule.plans ?? {});
  const facts = [
    ["Source", rule.source === "config" ? "The config file" : "Set here or through the API"],
    ["Window", rule.window && capitalised(rule.window)],
    ["Time zone", rule.window === "calendar" && (rule.time_zone ?? "UTC")],
    ...plans.map(([name, caps]) => [
      `Plan ${name}`,
      `${describeCaps({ ...rule, ...caps })} ${per(rule)}`,
    ]),
    ["Cache reads", rule.count_cached === false && "Not counted"],
    ["Tolerance", rule.tolerance],
    ["Ends", rule.expires_at && moment(rule.expires_at)],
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
