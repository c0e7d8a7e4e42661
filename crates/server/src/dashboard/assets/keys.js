// The keys that callers of the proxy present.

/** @import {Key} from "./types.js" */
import * as api from "./api.js";
import { planOfCalls } from "./caps.js";
import { h } from "./dom.js";
import { expiryBadge } from "./ending.js";
import { ago, duration, moment, ordinal, secondsSince } from "./format.js";
import { createKey, editKey, nameOf } from "./key-form.js";
import { importKeys } from "./key-import.js";
import { revokeByValueOrPath, revokeKey } from "./key-revoke.js";
import { live, refresh } from "./live.js";
import { requestLink } from "./rules.js";
import { sha256 } from "./sha256.js";
import { spendAddress } from "./spend-filters.js";
import {
  aside,
  badge,
  button,
  empty,
  heading,
  PAGE_SIZE,
  pager,
  panel,
  REACH,
  rows,
  searchBox,
} from "./widgets.js";

const ID_DIGITS = 16;
const SECRET = /tw\w*-[\w-]{20,}/;
/** A key's last use is kept to the minute. */
const LATELY_SECONDS = 120;

export function keysPage() {
  let search = "";
  /** What leads to each page up to the one shown, except the first. @type {string[]} */
  let cursors = [];

  async function loadPage() {
    const trail = cursors;
    const page = await api.keys({ search, limit: PAGE_SIZE, after: trail.at(-1) });
    if (page.keys.length > 0 || trail.length === 0) return { ...page, trail };
    // The last key of this page has been revoked.
    if (cursors === trail) cursors = trail.slice(0, -1);
    return loadPage();
  }

  const list = live(async () => {
    const { keys, next, trail } = await loadPage();
    const none = search
      ? empty(
          "No key matches",
          "Search for a name, a path, a whole key or its last four characters.",
        )
      : empty("No keys yet", "A key lets its holder call the proxy under a user path.");
    const offset = trail.length * PAGE_SIZE;
    const pages = pager({ offset, shown: keys.length, hasMore: !!next }, (wanted) => {
      cursors = wanted > offset && next ? [...trail, next] : trail.slice(0, -1);
      refresh(list);
    });
    return panel("Managed keys", REACH.cluster, rows(keys.map(keyRow), none), pages);
  });
  const box = searchBox("Search keys", "", (text) => {
    search = withoutSecret(text);
    cursors = [];
    refresh(list);
  });
  const actions = [
    button("New key", createKey, { class: "primary" }),
    button("Import CSV", importKeys),
    button("Revoke keys", revokeByValueOrPath),
  ];
  return [
    heading("Keys", "For callers of the proxy. Keys in the config file are not listed.", actions),
    h("div", { class: "toolbar" }, box),
    list,
  ];
}

/** Addresses get logged, so a whole key is searched for by its id. @param {string} search */
function withoutSecret(search) {
  const [secret] = SECRET.exec(search) ?? [];
  return secret ? sha256(secret).slice(0, ID_DIGITS) : search;
}

/** @param {Key} key */
function lastUse({ last_used_at: time }) {
  if (!time) return "never used";
  const when = secondsSince(time) < LATELY_SECONDS ? "just now" : ago(time);
  return h("time", { datetime: time, title: moment(time) }, `last used ${when}`);
}

/** @param {Key} key */
function keyRow(key) {
  const { user_path, plan, billing_day, delegate, user_from, priority, max_wait } = key;
  const marks = [
    expiryBadge(key.expires_at),
    plan && badge(`plan ${plan}`),
    billing_day ? badge(`renews on the ${ordinal(billing_day)}`) : null,
    delegate && badge(user_from ? `delegate, user from ${user_from}` : "delegate"),
    priority === "background" && badge(priority),
    max_wait !== undefined && badge(`waits up to ${duration(max_wait)}`),
  ];
  return h(
    "li",
    { class: "entry", "data-key": key.id },
    h(
      "div",
      {},
      h("h3", {}, h("bdi", {}, nameOf(key)), marks),
      aside(
        requestLink(user_path, { user_path, plan: planOfCalls(key) }),
        ` · ends in ${key.hint} · created ${moment(key.created_at)} · `,
        lastUse(key),
        " · ",
        h("a", { href: spendAddress({ key: key.id }) }, "its spending"),
      ),
    ),
    h(
      "div",
      { class: "actions" },
      button("Edit", () => editKey(key), { "aria-label": `Edit ${nameOf(key)}` }),
      button("Revoke", () => revokeKey(key), { "aria-label": `Revoke ${nameOf(key)}` }),
    ),
  );
}
