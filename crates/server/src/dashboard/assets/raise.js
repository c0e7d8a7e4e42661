// Raises a limit for a while: a manual rule that expires, or an override for one child.

/** @import {CapName, Caps, Rule, Status} from "./types.js" */
/** @import {Answers} from "./fields.js" */
import * as api from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { field, fieldRow, input } from "./fields.js";
import { moment } from "./format.js";
import {
  amount,
  CAPS,
  canOverride,
  DIMENSIONS,
  describe,
  findTwin,
  isKeyed,
  label,
  member,
} from "./rules.js";
import { aside, select, subject } from "./widgets.js";

const HOUR_MS = 3_600_000;

/**
 * @typedef {object} Terms
 * @property {Record<string, string>} untils
 * @property {(until?: string) => string} note
 * @property {(until?: string) => Caps} [spent] what to take off the totals that are typed
 */

/** @param {string} id @param {Status} [counter] */
export async function raise(id, counter) {
  const [activity] = (await api.activity({ search: id })).rules;
  if (!activity) throw new api.Problem("This rule no longer exists.");
  const { rule, window_end } = activity.status;
  const windowEnd = rule.window === "calendar" ? window_end : null;
  const child = counter?.child;
  if (!child || !canOverride(rule, child)) return raiseRule(rule, windowEnd);

  const twin = await findTwin({ ...rule, subject: child });
  if (!twin) return raiseChild(rule, child, counter, windowEnd);
  if (twin.override) return raiseRule(twin, windowEnd);
  throw new api.Problem(`${child} has its own rule for this period. Edit that, and tick Override.`);
}

/** @param {Rule} rule @param {string | null} windowEnd */
function raiseRule(rule, windowEnd) {
  const reach = isKeyed(rule) ? `This raises it for every ${member(rule)}. ` : "";
  const ending = rule.expires_at
    ? "This rule is temporary already. When it ends, the one that it covers applies again."
    : "When the raise ends, the present limit applies again.";
  const untils = endings(windowEnd, rule.expires_at);
  askHowFar(label(rule), rule, { note: () => `${reach}Counts are kept. ${ending}`, untils }, rule);
}

/** @param {Rule} rule @param {string} child @param {Status} counter @param {string | null} windowEnd */
function raiseChild(rule, child, counter, windowEnd) {
  const own = { id: undefined, user_path: child, subject: child, per_child: false, override: true };
  const used = Object.fromEntries(DIMENSIONS.map((it) => [`max_${it}`, counter[`${it}_used`]]));
  /** @param {string} [until] */
  const spent = (until) => (isWithinWindow(rule, windowEnd, until) ? used : {});
  /** @param {string} [until] */
  const note = (until) =>
    `Only ${child} is raised. It gets a rule of its own, which counts from zero, ` +
    (isWithinWindow(rule, windowEnd, until)
      ? "so that rule is saved with these totals less what is used already. "
      : "so what is used already comes on top of these caps at first. ") +
    `When it ends, the rule for ${rule.subject} applies again.`;
  askHowFar(child, rule, { note, spent, untils: endings(windowEnd) }, { ...rule, ...own });
}

/**
 * Only then may a cap be lowered by what is used, or every later window would be short of it too.
 * @param {Rule} rule @param {string | null} windowEnd @param {string} [until]
 */
function isWithinWindow({ window, period_seconds = 0 }, windowEnd, until) {
  if (!until || !period_seconds || window === "bucket") return false;
  const end = windowEnd ? Date.parse(windowEnd) : api.now() + period_seconds * 1000;
  return Date.parse(until) <= end;
}

/** Without the dust of binary fractions. @param {number} value */
const tidy = (value) => Number(value.toFixed(9));

/** Labels by time, the likeliest first. @param {string | null} windowEnd @param {string} [current] */
function endings(windowEnd, current) {
  /** @type {[string, string | number | null | undefined][]} */
  const choices = [
    ["As it is", current],
    ["The end of this window", windowEnd],
    ["Midnight", new Date(api.now()).setHours(24, 0, 0, 0)],
    ["In an hour", api.now() + HOUR_MS],
    ["In 24 hours", api.now() + 24 * HOUR_MS],
    ["In a week", api.now() + 7 * 24 * HOUR_MS],
  ];
  const labels = choices.flatMap(([name, time]) =>
    time ? [[new Date(time).toISOString(), `${name} (${moment(time)})`]] : [],
  );
  return Object.fromEntries(labels);
}

/**
 * The caps that are set. The first offer is double, or as much again as a cap that is overspent.
 * @param {Caps} caps @param {Caps} spent @param {string} [plan]
 */
function capFields(caps, spent, plan) {
  return CAPS.map(([cap, name]) => {
    const now = caps[cap];
    if (!now) return null;
    const used = spent[cap] ?? 0;
    const offer = tidy(now + Math.max(now, used));
    const control = input(prefix(plan) + cap, offer, { inputmode: "decimal" });
    const hint = `Now ${show(cap, now)}${used ? `, with ${show(cap, used)} used` : ""}`;
    return field(plan ? `${name} on plan ${plan}` : name, control, hint);
  });
}

/** @param {CapName} cap @param {number} value */
const show = (cap, value) => amount(cap.replace("max_", ""), value);

/** @param {string} [plan] */
const prefix = (plan) => (plan ? `plans.${plan}.` : "");

/** @param {Answers} answers @param {Caps} caps @param {Caps} spent @param {string} [plan] */
function readCaps(answers, caps, spent, plan) {
  const read = answers.caps(prefix(plan));
  for (const [cap] of CAPS.filter(([cap]) => caps[cap])) {
    const field = prefix(plan) + cap;
    // An empty field would lift its cap altogether.
    answers.required(field);
    const [total, used] = [read[cap] ?? 0, spent[cap] ?? 0];
    if (used && total <= used)
      throw new api.Problem(`Write more than the ${show(cap, used)} used already.`, { field });
    read[cap] = tidy(total - used);
  }
  return read;
}

/**
 * @param {string} whose
 * @param {Rule} rule the limit as it is
 * @param {Terms} terms
 * @param {object} spec the rule to save, but for its caps and its end
 */
function askHowFar(whose, rule, { note, untils, spent = () => ({}) }, spec) {
  const plans = Object.entries(rule.plans ?? {});
  const until = select({ ...untils, "": "Further notice" }, "first", { name: "expires_at" });
  const first = Object.keys(untils)[0];
  const notice = h("p", { class: "notice" }, note(first));
  until.onchange = () => notice.replaceChildren(h("span", {}, note(until.value)));
  const dialog = ask({
    title: ["Raise ", subject(whose)],
    content: [
      aside(describe(rule)),
      fieldRow(
        capFields(rule, spent(first)),
        plans.map(([plan, caps]) => capFields(caps, spent(first), plan)),
      ),
      field("Until", until),
      notice,
    ],
    verb: "Raise limit",
    async act(answers) {
      const expires_at = answers.text("expires_at");
      const used = spent(expires_at);
      const raised = plans.map(([plan, caps]) => [plan, readCaps(answers, caps, used, plan)]);
      const caps = { ...readCaps(answers, rule, used), plans: Object.fromEntries(raised) };
      await api.saveRule({ ...spec, ...caps, expires_at });
      return `Raised ${whose}${expires_at ? ` until ${moment(expires_at)}` : ""}.`;
    },
  });
  dialog.querySelector("input")?.select();
}
