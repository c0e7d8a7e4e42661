// Answers "why is this caller being refused?" with the rules that their requests meet.

/** @import {Checked, Refusal, Status} from "./types.js" */
/** @import {Query} from "./api.js" */
import * as api from "./api.js";
import { planOf, planOfCalls } from "./caps.js";
import { counterRow } from "./counters.js";
import { h } from "./dom.js";
import { Answers, field, fieldRow, form, input } from "./fields.js";
import { ago, capitalised, moment, plural, secondsSince } from "./format.js";
import { live } from "./live.js";
import { normalPath } from "./paths.js";
import { cause, MOST_REFUSALS, refusalRows, replayAddress } from "./refusals.js";
import { describe, ruleLink } from "./rules.js";
import { aside, badge, empty, heading, panel, REACH, reachOf, remember, rows } from "./widgets.js";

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
  let refusedAt = Date.parse(query.get("refused_at") ?? "") ? query.get("refused_at") : null;
  const others = Object.entries({ ...SUBJECTS, ...SIZES });
  const details = h(
    "details",
    { open: !refusedAt && others.some(([name]) => query.has(name)) },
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
  // Once a field is changed, it is another request, whose other fields should be in view.
  question.oninput = () => {
    details.open ||= Boolean(refusedAt);
    refusedAt = null;
  };
  /** @param {Answers} answers */
  async function explain(answers) {
    const names = ["user_path", ...Object.keys(SUBJECTS)];
    const subjects = Object.fromEntries(names.map((name) => [name, answers.text(name)]));
    const sizes = Object.fromEntries(
      Object.keys(SIZES).map((name) => [name, answers.number(name)]),
    );
    if (!Object.values(subjects).some(Boolean)) answers.required("user_path");
    const replayed = refusedAt;
    remember({ ...subjects, ...sizes, refused_at: replayed ?? undefined });
    result.replaceChildren();
    const [{ proxy }] = await Promise.all([api.overview(), api.check({ ...subjects, ...sizes })]);
    const request = proxy && !replayed ? throughProxy(subjects) : subjects;
    result.replaceChildren(live(() => view(request, sizes, replayed)));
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

/** A search, since the latest of all may be a noisy neighbour's. @param {Query} subjects */
async function refusalsLike({ user_path, caller }) {
  const path = user_path && normalPath(user_path).slice(1);
  // A search for the path also finds the caller that the proxy names after it.
  const searches = [path, !(path && String(caller).includes(path)) && caller].filter(Boolean);
  const lists = await Promise.all(
    (searches.length > 0 ? searches : [""]).map((search) =>
      api.refusals({ search: String(search), limit: MOST_REFUSALS }),
    ),
  );
  const refusals = lists.flatMap((list) => list.refusals);
  return {
    refusals: refusals.sort((a, b) => Date.parse(b.at) - Date.parse(a.at)),
    is_cluster_wide: lists.every((list) => list.is_cluster_wide),
  };
}

/** The caller's latest refusal, if its request would be refused again. @param {Refusal[]} refusals */
async function stillRefused(refusals) {
  const latest = refusals.find(({ request }) => request);
  if (!latest?.request) return undefined;
  const again = await api.check(latest.request).catch(() => null);
  return again?.refusal ? latest : undefined;
}

/** The plan as the path's keys have it, if they agree. @param {string} path @param {string} plan */
async function planAsGiven(path, plan) {
  const { keys } = await api.keys({ search: path });
  const meant = keys.filter(
    (key) => key.user_path === path && key.plan?.toLowerCase() === plan.toLowerCase(),
  );
  const [only, ...others] = new Set(meant.map(planOfCalls));
  return only && others.length === 0 ? only : plan;
}

/** @param {Query} subjects @param {Query} sizes @param {string | null} replayed when this very request was refused */
async function view(subjects, sizes, replayed) {
  const [related, list] = await Promise.all([api.statuses(subjects), refusalsLike(subjects)]);
  const { refusals } = list;
  const lastPlan = subjects.plan || replayed ? undefined : related.map(planOf).find(Boolean);
  const path = subjects.user_path && normalPath(subjects.user_path);
  const asked = subjects.plan ?? lastPlan;
  const plan = path && asked && !replayed ? await planAsGiven(path, String(asked)) : asked;
  const checked = await api.check({ ...subjects, ...sizes, plan });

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
  const recent = own.find(
    (it) => !it.rule.shadow && secondsSince(it.at) < LATELY_SECONDS && !isOutdated(it),
  );
  const itself = own.filter(({ who }) => who === path || who === subjects.caller);
  const lately = recent ?? (checked.allowed && !replayed ? await stillRefused(itself) : undefined);
  const culprit = (checked.refusal?.rule ?? lately?.rule)?.id;

  const nearMisses =
    isNearMiss && panel("Did you mean one of these?", reachOf(list), refusalRows(alike));
  return [
    nearMisses,
    verdict(
      checked,
      lately,
      replayed ? replayNote({ ...subjects, ...sizes }, replayed) : planNote(lastPlan),
    ),
    panel("Limits that it meets", REACH.cluster, limits(checked, related, culprit)),
    own.length > 0 && panel("Its recent refusals", reachOf(list), refusalRows(own)),
  ];
}

/** @param {string | undefined} plan */
const planNote = (plan) => plan && `Judged on the plan ${plan}, which its last request had.`;

/** @param {Query} request @param {string} refusedAt */
function replayNote({ model, input_tokens }, refusedAt) {
  const facts = [model, input_tokens && plural(Number(input_tokens), "input token")].filter(
    Boolean,
  );
  const about = facts.length > 0 ? `: ${facts.join(", ")}` : "";
  return `This is the request that was refused on ${moment(refusedAt)}${about}.`;
}

/** @param {Checked} checked @param {Refusal | undefined} lately @param {string | undefined} note */
function verdict({ refusal }, lately, note) {
  /** @param {string} tone @param {string} title @param {import("./dom.js").Content[]} reason */
  const card = (tone, title, ...reason) =>
    h(
      "section",
      { class: `verdict ${tone}` },
      h("h2", {}, title),
      h("p", {}, ...reason),
      note && aside(note),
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
    `: ${describe(lately.rule)}. `,
    lately.request && h("a", { href: replayAddress(lately) }, "Replay that request"),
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
