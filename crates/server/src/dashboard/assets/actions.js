// The buttons that change a rule or its counts.

/** @import {Rule, Status} from "./types.js" */
import * as api from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { raise } from "./raise.js";
import { describe, isKeyed, label, member } from "./rules.js";
import { aside, button, subject } from "./widgets.js";

/** @param {Status} status */
export function counterActions(status) {
  const { rule, child } = status;
  if (rule.deny) return null;
  const whose = child ?? label(rule);
  return [
    button("Raise", () => raise(rule.id, status), { "aria-label": `Raise ${whose}` }),
    button("Reset", () => reset(rule, child), { "aria-label": `Reset ${whose}` }),
  ];
}

/** @param {Rule} rule @param {string | null} child */
export function reset(rule, child) {
  const whose = child ?? label(rule);
  const counts = !child && isKeyed(rule) ? `The counts of every ${member(rule)}` : "Its counts";
  ask({
    title: ["Reset ", subject(whose), "?"],
    content: [
      aside(describe(rule)),
      h("p", {}, `${counts} go back to zero on every instance. This cannot be undone.`),
    ],
    verb: "Reset counts",
    isDestructive: true,
    async act() {
      await api.reset(rule.id, child);
      return `Reset ${whose}.`;
    },
  });
}

/** @param {Rule} rule */
export function remove(rule) {
  ask({
    title: ["Delete the rule for ", subject(label(rule)), "?"],
    content: [
      aside(describe(rule)),
      h("p", {}, "If it covers an earlier limit or its parent's, that one applies again."),
    ],
    verb: "Delete rule",
    isDestructive: true,
    async act() {
      await api.deleteRule(rule.id);
      location.hash = "#/rules";
      return `Deleted the rule for ${label(rule)}.`;
    },
  });
}
