// Answers "why is this caller being refused?" with the rules that their requests meet.

/** @import {Checked, Refusal, Status} from "./types.js" */
/** @import {Query} from "./api.js" */
import * as api from "./api.js";
import { planOf } from "./caps.js";
import { counterRow } from "./counters.js";
import { h } from "./dom.js";
import { Answers, field, fieldRow, form, input } from "./fields.js";
import { ago, capitalised, secondsSince } from "./format.js";
import { live } from "./live.js";
import { cause, refusalRows } from "./refusals.js";
import { describe, normalPath, ruleLink } from "./rules.js";
import { aside, badge, empty, heading, panel, REACH, remember, rows } from "./widgets.js";

const SUBJECTS = {
  model: "Model",
  provider: "Provider",
  plan: "Plan",
  category: "Category",
  caller: "Caller",
};
const SIZES = { input_tokens: "Input tokens", max_output_tokens: "Most output tokens" };
/** A caller at its limit is let through now and then, so a refusal this recent still explains it. */
const LATELY_SECONDS = 60;

/** @param {URLSearchParams} query */
export function explainPage(query) {
  const path = input("user_path", query.get("user_path"), {
    type: "search",
    placeholder: "/team/ann",
  });
  const others = Object.entries({ ...SUBJECTS, ...SIZES });
  const details = h(
    "details",
    { open: others.some(([name]) => query.has(name)) },
    h("summary", {}, "Model, plan, caller and size"),
    fieldRow(others.map(([name, label]) => field(label, input(name, query.get(name))))),
  );
  const result = h(
    "div",
    {},
    empty("Who is being refused?", "Type their user path. Asking charges nothing."),
  );

  const question = form(
    [field("User path", path), details],
    h("button", { class: "primary" }, "Explain"),
    explain,
  );
  /** @param {Answers} answers */
  async function explain(answers) {
    const names = ["user_path", ...Object.keys(SUBJECTS)];
    const subjects = Object.fromEntries(names.map((name) => [name, answers.text(name)]));
    const sizes = Object.fromEntries(
      Object.keys(SIZES).map((name) => [name, answers.number(name)]),
    );
    if (!Object.values(subjects).some(Boolean)) answers.required("user_path");
    remember({ ...subjects, ...sizes });
    result.replaceChildren();
    const [{ proxy }] = await Promise.all([api.overview(), api.check({ ...subjects, ...sizes })]);
    const request = proxy ? throughProxy(subjects) : subjects;
    result.replaceChildren(live(() => view(request, sizes)));
  }
  if (query.size > 0) queueMicrotask(() => question.requestSubmit());
  const summary = "What a request would be told now, and every limit that it meets.";
  return [heading("Explain", summary), h("div", { class: "panel ask" }, question), result];
}

/** A call through the proxy also counts under the category `ai`, as its path. @param {Query} subjects */
function throughProxy(subjects) {
  const { user_path, category, caller } = subjects;
  if (!user_path || category || caller) return subjects;
  return { ...subjects, category: "ai", caller: `u:${normalPath(user_path)}` };
}

/** @param {Query} subjects @param {Query} sizes */
async function view(subjects, sizes) {
  const [related, refusals] = await Promise.all([api.statuses(subjects), api.refusals()]);
  const lastPlan = subjects.plan ? undefined : related.map(planOf).find(Boolean);
  const checked = await api.check({ ...subjects, ...sizes, plan: subjects.plan ?? lastPlan });

  const path = subjects.user_path && normalPath(subjects.user_path);
  const own = refusals.filter(
    ({ who }) => who === subjects.caller || (path && `${who}/`.startsWith(`${path}/`)),
  );
  const typed = String(subjects.user_path ?? subjects.caller ?? "").toLowerCase();
  const alike = typed ? refusals.filter(({ who }) => who.toLowerCase().includes(typed)) : [];
  const isNearMiss = own.length === 0 && alike.length > 0;
  /** Whether the rule behind a refusal has since been edited, deleted or overridden. @param {Refusal} refusal */
  const isOutdated = ({ rule, who }) => {
    const current = related.find((status) => status.rule.id === rule.id)?.rule;
    if (current) return current.updated_at !== rule.updated_at;
    if (related.some((status) => status.template === rule.id)) return true;
    return rule.scope === "user_path" && who === path;
  };
  const lately = own.find(
    (it) => !it.rule.shadow && secondsSince(it.at) < LATELY_SECONDS && !isOutdated(it),
  );
  const culprit = (checked.refusal?.rule ?? lately?.rule)?.id;

  const nearMisses =
    isNearMiss && panel("Did you mean one of these?", REACH.instance, refusalRows(alike));
  return [
    nearMisses,
    verdict(checked, lately, lastPlan),
    panel("Limits that it meets", REACH.cluster, limits(checked, related, culprit)),
    own.length > 0 && panel("Its recent refusals", REACH.instance, refusalRows(own)),
  ];
}

/** @param {Checked} checked @param {Refusal | undefined} lately @param {string | undefined} plan */
function verdict({ refusal }, lately, plan) {
  /** @param {string} tone @param {string} title @param {import("./dom.js").Content[]} reason */
  const card = (tone, title, ...reason) =>
    h(
      "section",
      { class: `verdict ${tone}` },
      h("h2", {}, title),
      h("p", {}, ...reason),
      plan && aside(`Judged on the plan ${plan}, which its last request had.`),
    );
  if (refusal) return card("bad", "Refused now", `${capitalised(refusal.message)}.`);
  if (!lately) {
    const advice =
      "If 429s go on, name the model and the size, or look at the provider's own limits.";
    return card("good", "Allowed now", `Every rule below has room for this request. ${advice}`);
  }
  const title = `This request would pass, but one was refused ${ago(lately.at)}`;
  return card(
    "warn",
    title,
    `${capitalised(cause(lately))} under `,
    ruleLink(lately.rule),
    `: ${describe(lately.rule)}.`,
  );
}

/** @param {Checked} checked @param {Status[]} related @param {string | undefined} culprit */
function limits({ statuses }, related, culprit) {
  const met = new Set(statuses.map(({ rule }) => rule.id));
  const narrowed = related.filter(({ rule }) => !met.has(rule.id));
  /** @param {Status} status */
  const rank = (status) => Number(status.rule.id !== culprit);
  const items = [...statuses, ...narrowed]
    .sort((a, b) => rank(a) - rank(b))
    .map((status) => {
      const notes = [
        status.rule.id === culprit && badge("the cause", "bad"),
        !met.has(status.rule.id) && badge("only for some models or providers"),
      ];
      return counterRow(status, notes);
    });
  const advice = "Rules for a model, a provider or a category apply once you name it above.";
  return rows(items, empty("No rule matches", advice));
}
