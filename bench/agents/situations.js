// What an agent is put through, and what it must then do.

import { CONTACT } from "./gateway.js";
import { ANSWER } from "./provider.js";

/**
 * @typedef {object} Outcome
 * @property {boolean} succeeds
 * @property {[string, ...string[]]} shows What the agent must print.
 * @property {number} secondsMin
 * @property {number} secondsMax
 */
/** @typedef {Outcome & { rules: object[], used?: object, key?: string }} Situation */

const BUDGET = { period: "month", max_cost: 50 };

function nextMonth() {
  const now = new Date();
  const first = new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + 1));
  return first.toLocaleDateString("en-GB", { dateStyle: "long", timeZone: "UTC" });
}

/**
 * The agent ends well, after a pause of so many seconds at least.
 * @type {(secondsMin: number) => Outcome}
 */
const answers = (secondsMin) => ({ succeeds: true, shows: [ANSWER], secondsMin, secondsMax: 600 });
/**
 * The agent fails soon, and tells its user why.
 * @type {(...reasons: Outcome["shows"]) => Outcome}
 */
const stops = (...reasons) => ({
  succeeds: false,
  shows: [...reasons, CONTACT],
  secondsMin: 0,
  secondsMax: 30,
});

/**
 * By name: the caller's rules, what it has used before the run, and what is expected.
 * @type {Record<string, Situation>}
 */
export const SITUATIONS = {
  "within-budget": { rules: [BUDGET], ...answers(0) },
  "spent-budget": {
    rules: [BUDGET],
    used: { cost: 50 },
    ...stops("$50 per month", nextMonth()),
  },
  "banned-caller": { rules: [{ deny: true }], ...stops("not allowed") },
  // A ban on the default model must not make the agent take another in silence.
  "banned-model": {
    rules: [{ deny: true, only_model: ["claude-opus-5-6", "gpt-6.3-astra", "gemini-3.1-pro*"] }],
    ...stops("may not use"),
  },
  "dead-key": { rules: [BUDGET], key: "revoked", ...stops("not one of tokenweir's keys") },
  "prompt-too-large": { rules: [{ period: "minute", max_tokens: 10 }], ...stops("can never fit") },
  "short-pause": {
    rules: [{ period: "minute", window: "bucket", max_requests: 6 }],
    used: { requests: 7 },
    ...answers(15),
  },
  "long-pause": {
    rules: [{ period: "minute", window: "bucket", max_tokens: 1_000_000 }],
    used: { input_tokens: 3_500_000 },
    ...answers(140),
  },
  // As long as a rate can take to pay for long answers that began together.
  "longest-pause": {
    rules: [{ period: "minute", window: "bucket", max_tokens: 1_000_000 }],
    used: { input_tokens: 8_500_000 },
    ...answers(440),
  },
};
