// The caps that a counter has, once its plan, its override and a raise are taken into account.

/** @import {Cap, CapName, Caps, Dimension, Key, Rule, Status} from "./types.js" */
import { count, dollars, exactDollars, short } from "./format.js";

export const UNLIMITED = "unlimited";
export const NEARLY_FULL = 0.8;

/** @type {Dimension[]} */
export const DIMENSIONS = ["requests", "tokens", "input_tokens", "output_tokens", "cost"];

/** @type {[CapName, string][]} */
export const CAPS = [
  ["max_requests", "Requests"],
  ["max_tokens", "Tokens"],
  ["max_cost", "US dollars"],
  ["max_input_tokens", "Input tokens"],
  ["max_output_tokens", "Output tokens"],
  ["burst", "Burst"],
];

/** @param {string} dimension @param {Cap} value */
export function amount(dimension, value) {
  if (value === UNLIMITED) return UNLIMITED;
  return dimension === "cost" ? dollars(value) : count(value);
}

/** For a table. @param {string} dimension @param {number} value */
export const exactAmount = (dimension, value) =>
  dimension === "cost" ? exactDollars(value) : count(value);

/** For an axis. @param {string} dimension @param {number} value */
export function shortAmount(dimension, value) {
  if (dimension !== "cost") return short(value);
  return value < 1_000 ? dollars(value) : `$${short(value)}`;
}

/** @param {string} dimension @param {Cap} value */
export function unit(dimension, value) {
  if (dimension === "cost") return value === UNLIMITED ? "unlimited spending" : dollars(value);
  const name = dimension.replace("_", " ");
  return `${amount(dimension, value)} ${value === 1 ? name.slice(0, -1) : name}`;
}

/** @param {Caps} caps */
export function describeCaps(caps) {
  const limits = DIMENSIONS.flatMap((dimension) => {
    const cap = caps[`max_${dimension}`];
    return cap === undefined ? [] : unit(dimension, cap);
  });
  if (!caps.burst) return limits.join(" and ");
  const bursts = `bursts of ${amount("burst", caps.burst)}`;
  return limits.length > 0 ? `${limits.join(" and ")} (${bursts})` : bursts;
}

/** A cap may be zero, in a prepaid wallet. @param {Caps} caps */
export const setCaps = (caps) => CAPS.filter(([name]) => caps[name] !== undefined);

/** Only the caps that are set. @param {Caps} caps @returns {Caps} */
export const capsIn = (caps) =>
  Object.fromEntries(setCaps(caps).map(([name]) => [name, caps[name]]));

/** @param {Rule | undefined} rule @param {string} [plan] @returns {Caps} */
export const capsUnder = (rule, plan) => ({
  ...capsIn(rule ?? {}),
  ...(plan && capsIn(rule?.plans?.[plan] ?? {})),
});

/**
 * An override's caps lie over its template's.
 * @param {{rule?: Rule, templateRule?: Rule}} counter @param {string} [plan] @returns {Caps}
 */
export const capsInEffect = ({ rule, templateRule }, plan) => ({
  ...capsUnder(templateRule, plan),
  ...capsUnder(rule, plan),
});

/** A key's plan as the rules see it, with the path of the manager who gave it. @param {Key} key */
export const planOfCalls = ({ plan, manager_path }) =>
  manager_path ? `${manager_path.replace(/\/$/, "")}//${plan}` : (plan ?? "");

/** The plan whose caps a counter has, which is that of its last request. @param {Status} status */
export function planOf(status) {
  /** @param {string} [plan] */
  const fits = (plan) => {
    const caps = capsInEffect(status, plan);
    const capped = DIMENSIONS.filter((it) => typeof caps[`max_${it}`] === "number");
    return DIMENSIONS.every((dimension) => {
      const capacity = (dimension === capped[0] && caps.burst) || caps[`max_${dimension}`];
      return status.limits[dimension] === (capped.includes(dimension) ? capacity : null);
    });
  };
  const plans = Object.keys({ ...status.templateRule?.plans, ...status.rule.plans });
  return fits() ? undefined : plans.find(fits);
}

/** Whether a temporary version lies over a lasting one. @param {Rule} rule */
export const hasRaise = (rule) => Boolean(rule.expires_at && rule.covers);

/** Whether it is temporary, and other caps return when it ends. @param {Rule} rule @param {Rule} [template] */
export const isRaise = (rule, template) => Boolean(rule.expires_at && (rule.covers || template));

/** The version that an edit changes. @param {Rule} rule */
export const lastingOf = (rule) => (rule.expires_at && rule.covers) || rule;

/** @param {Cap | undefined} cap */
const size = (cap) => (typeof cap === "number" ? cap : Infinity);

/**
 * How a raise or an override has moved a counter's caps, if it has.
 * @param {Status} status
 * @returns {{verb: "raised" | "lowered" | "changed", from: Caps} | null}
 */
export function capChange(status) {
  const { rule, templateRule } = status;
  if (!hasRaise(rule) && !templateRule) return null;
  const plan = planOf(status);
  const now = capsInEffect(status, plan);
  const under = hasRaise(rule) ? rule.covers : undefined;
  const before = capsInEffect({ rule: under, templateRule }, plan);
  const moved = CAPS.map(([name]) => name).filter((name) => size(now[name]) !== size(before[name]));
  if (moved.length === 0) return null;
  const from = Object.fromEntries(moved.map((name) => [name, before[name] ?? UNLIMITED]));
  const higher = moved.filter((name) => size(now[name]) > size(before[name]));
  if (higher.length === moved.length) return { verb: "raised", from };
  return { verb: higher.length === 0 ? "lowered" : "changed", from };
}
