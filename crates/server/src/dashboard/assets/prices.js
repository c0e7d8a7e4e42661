// The overview's panel on the price table, and on the models whose price is a guess.

/** @import {Prices} from "./types.js" */
import { h } from "./dom.js";
import { ago } from "./format.js";
import { aside, badge, panel, REACH, rows, subject } from "./widgets.js";

/** @param {Prices} prices */
export function pricesPanel(prices) {
  const { failure, guesses } = prices;
  const table = h(
    "li",
    {},
    h("h3", {}, tableName(prices), failure && badge("download failed", "warn")),
    failure && aside(`prices_url gave no table, so this one stays: ${failure}`),
  );
  const guessed = guesses.map(({ provider, model, priced_as }) => {
    const name = provider ? `${provider}/${model}` : model;
    return h(
      "li",
      { "data-key": name },
      h("h3", {}, subject(name), badge("guessed", "warn")),
      aside(`Charged as ${priced_as} until it is in the table or under prices.`),
    );
  });
  return panel("Prices", REACH.instance, rows([table, ...guessed], null));
}

/** @param {Prices} prices */
function tableName({ table, built_in_date, fetched_at }) {
  if (fetched_at) return `From prices_url, fetched ${ago(fetched_at)}`;
  return table === "prices_file" ? "From prices_file" : `The built-in table of ${built_in_date}`;
}
