// Who was refused lately, and who would have been by a shadow rule.

/** @import {Refusal} from "./types.js" */
import * as api from "./api.js";
import { h } from "./dom.js";
import { ago, count, moment } from "./format.js";
import { live, refresh } from "./live.js";
import { describe, ruleLink, whoLink } from "./rules.js";
import {
  aside,
  badge,
  empty,
  heading,
  panel,
  REACH,
  remember,
  rows,
  searchBox,
} from "./widgets.js";

/** @param {Refusal} refusal */
export function cause({ rule, dimension }) {
  if (!dimension) return rule.deny ? "denied" : "model has no price";
  return (
    { concurrency: "too many at once", cost: "over budget" }[String(dimension)] ??
    `too many ${dimension.replace("_", " ")}`
  );
}

/** One row for each caller, rule and cause, from the latest on. @param {Refusal[]} refusals @param {number} [most] */
export function refusalRows(refusals, most) {
  const groups = Map.groupBy(refusals, (it) => `${it.rule.id} ${it.dimension} ${it.who}`);
  const items = [...groups].slice(0, most).map(([key, alike]) => {
    const latest = /** @type {Refusal} */ (alike[0]);
    const { at, who, rule } = latest;
    const verdict = rule.shadow
      ? badge(`shadow: ${cause(latest)}`, "shadow")
      : badge(cause(latest), "bad");
    const times = alike.length > 1 && h("b", {}, `${count(alike.length)}× · `);
    const until = rule.expires_at ? `, until ${moment(rule.expires_at)}` : "";
    return h(
      "li",
      { class: "entry", "data-key": key },
      h(
        "div",
        {},
        h("h3", {}, whoLink(rule, who), verdict),
        aside(ruleLink(rule), `: ${describe(rule)}${until}`),
      ),
      aside(times, h("time", { datetime: at, title: moment(at) }, ago(at))),
    );
  });
  return rows(items, empty("None lately", "Each instance remembers its last 200 refusals."));
}

/** @param {URLSearchParams} query */
export function refusalsPage(query) {
  let search = query.get("search") ?? "";
  const lists = live(async () => {
    const { real = [], shadow = [] } = Object.groupBy(await api.refusals(search), ({ rule }) =>
      rule.shadow ? "shadow" : "real",
    );
    return [
      panel("Refused", REACH.instance, refusalRows(real)),
      panel("Shadow rules would have refused", REACH.instance, refusalRows(shadow)),
    ];
  });
  const box = searchBox("Search paths and callers", search, (text) => {
    search = text;
    remember({ search });
    refresh(lists);
  });
  return [
    heading("Refusals", "The last 200, by caller and rule. Pick a caller to see why.", box),
    lists,
  ];
}
