// Asks for the admin token.

import * as api from "./api.js";
import { h } from "./dom.js";
import { field, form, input } from "./fields.js";

/** @type {Record<number, string>} */
const REJECTIONS = {
  401: "That is not this server's admin token.",
  403: "That is the service token. The dashboard needs the admin token.",
};

export const logo = () => [h("img", { src: "assets/icon.svg", alt: "" }), "tokenweir"];

/** @param {() => void} proceed @param {string | null} linked the token of a link that signs in */
export function signInPage(proceed, linked) {
  const token = input("token", linked, { type: "password", autocomplete: "current-password" });
  const hint =
    "It is admin_token in the config, TOKENWEIR_ADMIN_TOKEN, or in the file tokenweir.token. It is kept until this tab closes.";
  const question = form(
    field("Admin token", token, hint),
    h("button", { class: "primary" }, "Sign in"),
    async (answers) => {
      const text = answers.required("token");
      // A header can hold nothing else.
      if (!/^[ -~]+$/.test(text))
        throw new api.Problem("A token has only ASCII characters.", { field: "token" });
      await api.signIn(text).catch((error) => {
        throw new api.Problem(REJECTIONS[error.status] ?? error.message, { field: "token" });
      });
      proceed();
    },
  );
  queueMicrotask(() => (linked ? question.requestSubmit() : token.focus()));
  return h("main", { class: "sign-in panel" }, h("h1", { class: "logo" }, logo()), question);
}
