// The fields for a rule's caps, and for those of its plans.

/** @import {Caps, Plan} from "./types.js" */
/** @import {Answers} from "./fields.js" */
import { Problem } from "./api.js";
import { CAPS } from "./caps.js";
import { h } from "./dom.js";
import { capInput, field, fieldRow, input } from "./fields.js";
import { readWeight, weightField } from "./weight-fields.js";
import { button } from "./widgets.js";

/** @param {Caps} caps @param {string} [prefix] */
export const capFields = (caps, prefix = "") =>
  CAPS.map(([cap, name]) => field(name, capInput(prefix + cap, caps[cap])));

/** @param {Record<string, Plan>} plans */
export function planFields(plans) {
  const list = h("div");
  let made = 0;
  /** @param {string} name @param {Plan} caps */
  function add(name, caps) {
    const prefix = `plan${made++}.`;
    const fields = fieldRow(
      field("Plan", input(`${prefix}name`, name)),
      capFields(caps, prefix),
      weightField(`${prefix}weight`, caps.weight),
    );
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

  /** @param {Answers} answers @returns {Record<string, Plan>} */
  function read(answers) {
    const all = new Map();
    for (const { dataset } of list.querySelectorAll("fieldset")) {
      const field = `${dataset.prefix}name`;
      const name = answers.required(field);
      if (all.has(name)) throw new Problem("This plan is there twice.", { field });
      const weight = readWeight(answers, `${dataset.prefix}weight`);
      all.set(name, { ...answers.caps(dataset.prefix), weight });
    }
    return Object.fromEntries(all);
  }
  const adder = button("Add a plan", () => add("", {}));
  return { element: h("div", { "data-for": "plans" }, list, adder), read };
}
