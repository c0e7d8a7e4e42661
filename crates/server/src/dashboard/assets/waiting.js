// Who waits for room, and for how long.

/** @import {WaitingFlow, WaitingList} from "./types.js" */
import * as api from "./api.js";
import { h } from "./dom.js";
import { count, duration } from "./format.js";
import { describe, ruleLink } from "./rules.js";
import { aside, badge, panel, REACH, rows, subject } from "./widgets.js";

/** Shown while anybody waits. @param {WaitingList} list */
export function waitingPanel({ waiting, total }) {
  if (total === 0) return null;
  const more = total - waiting.length;
  return panel(
    "Waiting for room",
    REACH.instance,
    rows(waiting.map(flowRow), null),
    more > 0 && h("footer", {}, `${count(more)} more have waited less`),
  );
}

/** @param {WaitingFlow} flow */
function flowRow(flow) {
  const { user_path, caller, provider, model, priority, rule } = flow;
  const who = h(
    "a",
    {
      href: api.withQuery("#/explain", { user_path, provider: provider ?? "", model: model ?? "" }),
    },
    subject(caller ? `${user_path} ${caller}` : user_path),
  );
  const waitsFor = rule
    ? [ruleLink(rule), `: ${describe(rule)}`]
    : ["The own limit of ", subject(`${provider}/${model}`)];
  return h(
    "li",
    { class: "entry", "data-key": JSON.stringify([user_path, caller, provider, model, priority]) },
    h("div", {}, h("h3", {}, who, priority === "background" && badge(priority)), aside(waitsFor)),
    aside(h("b", {}, count(flow.requests)), ` for up to ${duration(flow.longest_wait_seconds)}`),
  );
}
