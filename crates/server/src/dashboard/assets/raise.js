// Raises a limit for a while: a manual rule that expires, or an override for one child.

/** @import {Caps, Rule} from "./types.js" */
/** @import {Answers} from "./fields.js" */
import * as api from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { field, fieldRow, input } from "./fields.js";
import { moment } from "./format.js";
import { amount, CAPS, canOverride, describe, findTwin, isKeyed, label, member } from "./rules.js";
import { aside, select, subject } from "./widgets.js";

const HOUR_MS = 3_600_000;

/** @param {string} id @param {string | null} child */
export async function raise(id, child) {
  const [activity] = (await api.activity({ search: id })).rules;
  if (!activity) throw new api.Problem("This rule no longer exists.");
  const { rule, window_end } = activity.status;
  const windowEnd = rule.window === "calendar" ? window_end : null;
  if (!child || !canOverride(rule, child)) return raiseRule(rule, windowEnd);

  const twin = await findTwin({ ...rule, subject: child });
  if (!twin) return raiseChild(rule, child, windowEnd);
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
  askHowFar(label(rule), rule, { note: `${reach}Counts are kept. ${ending}`, untils }, rule);
}

/** @param {Rule} rule @param {string} child @param {string | null} windowEnd */
function raiseChild(rule, child, windowEnd) {
  const own = { id: undefined, user_path: child, subject: child, per_child: false, override: true };
  const note =
    `Only ${child} is raised. It gets a rule of its own, which counts from zero. ` +
    `When that ends, the rule for ${rule.subject} applies again.`;
  askHowFar(child, rule, { note, untils: endings(windowEnd) }, { ...rule, ...own });
}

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

/** The caps that are set, each doubled as a first offer. @param {Caps} caps @param {string} [plan] */
function capFields(caps, plan) {
  return CAPS.map(([cap, name]) => {
    const now = caps[cap];
    if (!now) return null;
    const control = input(prefix(plan) + cap, now * 2, { inputmode: "decimal" });
    const hint = `Now ${amount(cap.replace("max_", ""), now)}`;
    return field(plan ? `${name} on plan ${plan}` : name, control, hint);
  });
}

/** @param {string} [plan] */
const prefix = (plan) => (plan ? `plans.${plan}.` : "");

/** An empty field would lift its cap altogether. @param {Answers} answers @param {Caps} caps @param {string} [plan] */
function readCaps(answers, caps, plan) {
  for (const [cap] of CAPS) if (caps[cap]) answers.required(prefix(plan) + cap);
  return answers.caps(prefix(plan));
}

/**
 * @param {string} whose
 * @param {Rule} rule the limit as it is
 * @param {{note: string, untils: Record<string, string>}} terms
 * @param {object} spec the rule to save, but for its caps and its end
 */
function askHowFar(whose, rule, { note, untils }, spec) {
  const plans = Object.entries(rule.plans ?? {});
  const until = select({ ...untils, "": "Further notice" }, "first", { name: "expires_at" });
  const dialog = ask({
    title: ["Raise ", subject(whose)],
    content: [
      aside(describe(rule)),
      fieldRow(
        capFields(rule),
        plans.map(([plan, caps]) => capFields(caps, plan)),
      ),
      field("Until", until),
      h("p", { class: "notice" }, note),
    ],
    verb: "Raise limit",
    async act(answers) {
      const raised = plans.map(([plan, caps]) => [plan, readCaps(answers, caps, plan)]);
      const expires_at = answers.text("expires_at");
      const caps = { ...readCaps(answers, rule), plans: Object.fromEntries(raised) };
      await api.saveRule({ ...spec, ...caps, expires_at });
      return `Raised ${whose}${expires_at ? ` until ${moment(expires_at)}` : ""}.`;
    },
  });
  dialog.querySelector("input")?.select();
}
