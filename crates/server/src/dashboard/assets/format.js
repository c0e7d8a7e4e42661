// Numbers and times as people read them.

import { now } from "./api.js";

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CENTS = new Intl.NumberFormat("en", {
  style: "currency",
  currency: "USD",
  trailingZeroDisplay: "stripIfInteger",
});
const SMALL = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const MOMENT = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
  timeZoneName: "short",
});

/** @param {number} value */
export const count = (value) => (value < 1e6 ? WHOLE : SHORT).format(value);

/** @param {number} value */
export const dollars = (value) =>
  value > 0 && value < 0.01 ? `$${SMALL.format(value)}` : CENTS.format(value);

/** @param {number} value @param {string} one @param {string} [many] */
export const plural = (value, one, many = `${one}s`) =>
  `${count(value)} ${value === 1 ? one : many}`;

/** The two largest units of a length of time. @param {number} length in seconds */
export function duration(length) {
  const seconds = Math.max(0, Math.round(length));
  const amounts = [seconds / 86_400, (seconds / 3_600) % 24, (seconds / 60) % 60, seconds % 60];
  const parts = amounts.map(
    (amount, unit) => amount >= 1 && Math.floor(amount) + "dhms".charAt(unit),
  );
  const largest = parts.findIndex(Boolean);
  return largest < 0
    ? "0s"
    : parts
        .slice(largest, largest + 2)
        .filter(Boolean)
        .join(" ");
}

/** @param {string} time */
export const secondsSince = (time) => (now() - Date.parse(time)) / 1000;

/** @param {string} time */
export const ago = (time) =>
  secondsSince(time) < 3 ? "just now" : `${duration(secondsSince(time))} ago`;

/** @param {string} time */
export const within = (time) => `in ${duration(Math.max(1, -secondsSince(time)))}`;

/** @param {string | number} time */
export const moment = (time) => MOMENT.format(new Date(time));

/** @param {string} text */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
