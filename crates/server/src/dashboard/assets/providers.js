// The overview's panel on providers: how they answer, and the limits that they state.

/** @import {LearnedLimit, Provider, ProviderModel} from "./types.js" */
import { h } from "./dom.js";
import { count, duration, plural, within } from "./format.js";
import { aside, badge, panel, REACH, rows, subject } from "./widgets.js";

const MODELS_SHOWN = 5;

/** @type {Record<string, [label: string, tone: string]>} */
const RESTS = {
  throttled: ["paused by a 429", "warn"],
  quota_spent: ["quota spent", "bad"],
  key_rejected: ["key rejected", "bad"],
  unreachable: ["unreachable", "bad"],
  failing: ["failing", "bad"],
};

/** @type {Record<number, string>} by seconds */
const PERIODS = { 1: "a second", 60: "a minute", 3600: "an hour", 86400: "a day" };

/** @param {Provider[]} providers */
export const providersPanel = (providers) =>
  providers.length > 0 &&
  panel("Providers", REACH.instance, rows(providers.map(providerRow), null));

/** @param {Provider} provider */
function providerRow(provider) {
  const { name, models } = provider;
  const restingFirst = [...models.filter((it) => it.rest), ...models.filter((it) => !it.rest)];
  const hidden = models.length - MODELS_SHOWN;
  return h(
    "li",
    { "data-key": name, class: "provider" },
    h("h3", {}, subject(name)),
    aside(answers(provider)),
    restingFirst.slice(0, MODELS_SHOWN).map(modelRow),
    hidden > 0 && aside(`tokenweir status lists ${plural(hidden, "more model")}.`),
  );
}

/** @param {Provider} provider */
function answers({ calls, throttled, errors, rests, failovers }) {
  if (calls === 0) return "No calls yet.";
  const troubles = [
    throttled > 0 && `${count(throttled)} answered 429`,
    errors > 0 && plural(errors, "error"),
    rests > 0 && plural(rests, "rest"),
    failovers > 0 && plural(failovers, "failover"),
  ].filter(Boolean);
  return `${plural(calls, "call")}, ${troubles.join(", ") || "no errors"}.`;
}

/** @param {ProviderModel} model */
function modelRow({ model, limits, pace, rest }) {
  const facts = [
    ...limits.map(describeLimit),
    pace !== null && `Slowed to about ${plural(pace, "call")} a minute by its 429s`,
    rest && `Next try ${within(rest.until)}`,
  ];
  return h(
    "div",
    { "data-key": model, class: "provider-model" },
    h("h4", {}, subject(model), rest && badge(...(RESTS[rest.cause] ?? [rest.cause, "bad"]))),
    facts.map((fact) => fact && aside(fact)),
  );
}

/** @param {LearnedLimit} limit */
function describeLimit({ unit, limit, remaining, period_seconds }) {
  const period = PERIODS[period_seconds] ?? `in ${duration(period_seconds)}`;
  return `${count(limit)} ${unit.replace("_", " ")} ${period}, ${count(remaining)} left`;
}
