// The form that creates and edits a rule.

/** @import {Caps, Rule} from "./types.js" */
/** @import {Answers} from "./fields.js" */
import * as api from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { checkbox, field, fieldRow, input } from "./fields.js";
import { CAPS, describe, findTwin, label, per } from "./rules.js";
import { aside, button, select, subject } from "./widgets.js";

const SCOPES = {
  user_path: "A user path",
  provider: "A provider",
  model: "A model",
  category: "A category",
};
/** @type {Record<string, string>} */
const EXAMPLES = {
  user_path: "/team/alpha",
  provider: "openai",
  model: "openai/gpt-4o",
  category: "search",
};
const PERIODS = {
  second: "A second",
  minute: "A minute",
  hour: "An hour",
  day: "A day",
  week: "A week",
  month: "A month",
  concurrent: "At once (concurrent)",
  other: "Another period…",
  deny: "Nothing: deny every request",
};
const WINDOWS = {
  "": "Default",
  sliding: "Sliding",
  bucket: "Bucket",
  calendar: "Calendar",
};
const USUAL_CAPS = 3;

export const newRuleButton = () => button("New rule", () => edit(), { class: "primary" });

/** Opens the form for a rule, or for a new one. @param {Rule} [rule] */
export function edit(rule) {
  const plans = planFields(rule?.plans ?? {});
  const dialog = ask({
    title: rule ? ["Edit ", subject(label(rule))] : "New rule",
    content: [
      rule ? editingNote(rule) : identityFields(),
      h("div", { "data-if": "counts" }, fieldRow(capFields(rule ?? {}, "").slice(0, USUAL_CAPS))),
      h(
        "div",
        { "data-if": "path" },
        checkbox("Count each child of the path by itself", "per_child", rule?.per_child),
      ),
      checkbox(
        "Shadow",
        "shadow",
        rule?.shadow,
        "Report what it would refuse, and refuse nothing.",
      ),
      h("details", {}, h("summary", {}, "More options"), moreFields(rule, plans.element)),
    ],
    verb: rule ? "Save rule" : "Create rule",
    async act(answers) {
      const identity = rule ?? (await readIdentity(answers));
      const counting = identity.deny
        ? {}
        : { ...readCounting(answers), plans: plans.read(answers) };
      const saved = await api.saveRule({ ...identity, ...counting, ...readReach(answers, rule) });
      location.hash = `#/rules/${saved.id}`;
      return `Saved ${label(saved)}: ${describe(saved)}.`;
    },
  });
  dialog.onchange = () => showWhatApplies(dialog, rule);
  showWhatApplies(dialog, rule);
}

/** @param {Rule} rule */
function editingNote(rule) {
  const winning =
    rule.source === "config" && " Your version wins over the config file's until you delete it.";
  return aside(!rule.deny && `Limits ${per(rule)}. Changing only caps keeps the counts.`, winning);
}

function identityFields() {
  const name = input("subject", "", { "data-for": Object.keys(SCOPES).join(" "), autofocus: true });
  const seconds = input("period_seconds", "", { inputmode: "numeric", placeholder: "300" });
  return [
    fieldRow(
      field("Applies to", select(SCOPES, "user_path", { name: "scope" })),
      field("Subject", name),
    ),
    fieldRow(
      field("Period", select(PERIODS, "minute", { name: "period" })),
      h("div", { "data-if": "other" }, field("Seconds", seconds)),
    ),
  ];
}

/** @param {Caps} caps @param {string} prefix */
const capFields = (caps, prefix) =>
  CAPS.map(([cap, name]) => field(name, input(prefix + cap, caps[cap], { inputmode: "decimal" })));

/** @param {Rule | undefined} rule @param {Node} plans */
function moreFields(rule, plans) {
  const ends = input("expires_at", localTime(rule?.expires_at), { type: "datetime-local" });
  return [
    fieldRow(
      !rule && field("Name", input("name"), "Tells apart rules of one subject and period."),
      field("Ends at", ends, "In your time zone. A rule that it covers then applies again."),
    ),
    fieldRow(
      field(
        "Only models",
        input("only_model", rule?.only_model?.join(", ")),
        "Names, with commas.",
      ),
      field("Only providers", input("only_provider", rule?.only_provider?.join(", "))),
    ),
    h(
      "div",
      { "data-if": "counts" },
      fieldRow(capFields(rule ?? {}, "").slice(USUAL_CAPS)),
      fieldRow(
        field("Window", select(WINDOWS, rule?.window ?? "", { name: "window" })),
        field("Time zone", input("time_zone", rule?.time_zone, { placeholder: "UTC" })),
        field("Tolerance", input("tolerance", rule?.tolerance)),
      ),
      checkbox("Count cache reads as tokens", "count_cached", rule?.count_cached !== false),
      checkbox(
        "Override",
        "override",
        rule?.override,
        "Exempt this path from its parent's rule for each child.",
      ),
      plans,
    ),
  ];
}

/** A time as a `datetime-local` field takes it. @param {string} [time] */
function localTime(time) {
  if (!time) return undefined;
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/** @param {Record<string, Caps>} plans */
function planFields(plans) {
  const list = h("div");
  let made = 0;
  /** @param {string} name @param {Caps} caps */
  function add(name, caps) {
    const prefix = `plan${made++}.`;
    const fields = fieldRow(field("Plan", input(`${prefix}name`, name)), capFields(caps, prefix));
    /** @type {HTMLElement} */
    const group = h(
      "fieldset",
      { "data-prefix": prefix },
      fields,
      button("Remove plan", () => group.remove()),
    );
    list.append(group);
    group.querySelector("input")?.focus();
  }
  for (const [name, caps] of Object.entries(plans)) add(name, caps);

  /** @param {Answers} answers */
  function read(answers) {
    const all = new Map();
    for (const { dataset } of list.querySelectorAll("fieldset")) {
      const field = `${dataset.prefix}name`;
      const name = answers.required(field);
      if (all.has(name)) throw new api.Problem("This plan is there twice.", { field });
      all.set(name, answers.caps(dataset.prefix));
    }
    return Object.fromEntries(all);
  }
  return {
    element: h(
      "div",
      { "data-for": "plans" },
      list,
      button("Add a plan", () => add("", {})),
    ),
    read,
  };
}

/** @param {HTMLElement} dialog @param {Rule} [rule] */
function showWhatApplies(dialog, rule) {
  /** @param {string} name */
  const chosen = (name) =>
    [...dialog.querySelectorAll("select")].find((it) => it.name === name)?.value;
  const [scope = "", period] = [rule?.scope ?? chosen("scope"), chosen("period")];
  const holds = {
    path: scope === "user_path",
    other: period === "other",
    counts: !rule?.deny && period !== "deny",
  };
  for (const [condition, isSo] of Object.entries(holds)) {
    for (const part of dialog.querySelectorAll(`[data-if=${condition}]`)) {
      part.toggleAttribute("hidden", !isSo);
      for (const control of part.querySelectorAll("input")) control.disabled = !isSo;
    }
  }
  dialog.querySelector("[name=subject]")?.setAttribute("placeholder", EXAMPLES[scope] ?? "");
}

/** Refuses that of a rule that exists, which saving would replace. @param {Answers} answers */
async function readIdentity(answers) {
  const choice = answers.required("period");
  const [scope, subject] = [answers.required("scope"), answers.required("subject")];
  const deny = choice === "deny";
  const seconds =
    choice === "other" && answers.required("period_seconds") && answers.number("period_seconds");
  const period = deny ? undefined : seconds === false ? choice : String(seconds);
  const identity = { scope, subject, name: answers.text("name"), period, deny };
  const twin = await findTwin(identity);
  if (!twin) return identity;
  const problem = `It has such a rule already: ${describe(twin)}. Edit that one, or give this one a name.`;
  throw new api.Problem(problem, { field: "subject" });
}

/** @param {Answers} answers */
const readCounting = (answers) => ({
  ...answers.caps(),
  window: answers.text("window"),
  time_zone: answers.text("time_zone"),
  tolerance: answers.text("tolerance"),
  count_cached: answers.isTicked("count_cached"),
  override: answers.isTicked("override"),
});

/** @param {Answers} answers @param {Rule} [rule] */
function readReach(answers, rule) {
  const ends = answers.text("expires_at");
  const isUnchanged = ends === localTime(rule?.expires_at);
  return {
    per_child: answers.isTicked("per_child"),
    shadow: answers.isTicked("shadow"),
    only_model: answers.list("only_model"),
    only_provider: answers.list("only_provider"),
    expires_at: isUnchanged ? rule?.expires_at : ends && new Date(ends).toISOString(),
  };
}
