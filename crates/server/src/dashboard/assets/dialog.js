// Asks for something in a modal form.

/** @import {Content} from "./dom.js" */
/** @import {Answers} from "./fields.js" */
import { h } from "./dom.js";
import { form } from "./fields.js";
import { refreshAll } from "./live.js";
import { button, toast } from "./widgets.js";

/**
 * @typedef {object} Question
 * @property {Content} title
 * @property {Content} content
 * @property {string} verb the main button's label
 * @property {boolean} [isDestructive]
 * @property {(answers: Answers) => Promise<string>} [act] returns what to tell the user
 */

/** @param {Question} question */
export function ask({ title, content, verb, isDestructive, act }) {
  const dialog = h("dialog", { "aria-labelledby": "question", onclose: () => dialog.remove() });
  const buttons = [
    act && button("Cancel", () => dialog.close(), { autofocus: isDestructive }),
    h("button", { class: isDestructive ? "danger" : "primary" }, verb),
  ];
  /** @param {Answers} answers */
  async function submit(answers) {
    if (act) toast(await act(answers));
    dialog.close();
    refreshAll();
  }
  dialog.append(h("h2", { id: "question" }, title), form(content, buttons, submit));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
