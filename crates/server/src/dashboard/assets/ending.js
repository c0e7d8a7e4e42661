// The fields for when a rule or a raise ends.

/** @import {Answers} from "./fields.js" */
import { now, Problem } from "./api.js";
import { field, fieldRow, input } from "./fields.js";

/** A time as date and time fields take it. @param {string} [time] */
function localParts(time) {
  if (!time) return {};
  const date = new Date(time);
  const local = new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString();
  return { day: local.slice(0, 10), clock: local.slice(11, 16) };
}

/**
 * Two fields, since a `datetime-local` with no time of day reads as empty.
 * @param {string | undefined} end
 * @param {string} [hint] what happens then
 */
export function endFields(end, hint) {
  const { day, clock } = localParts(end);
  return fieldRow(
    field("Ends on", input("expires_at", day, { type: "date", max: "9998-12-31" }), hint),
    field(
      "Ends at",
      input("end_clock", clock, { type: "time" }),
      "Your local time. Left empty, it is the end of that day.",
    ),
  );
}

/** @param {Answers} answers @param {string} [shown] the end that the fields began with */
export function readEnd(answers, shown) {
  const day = answers.text("expires_at");
  const clock = answers.text("end_clock");
  const before = localParts(shown);
  if (day === before.day && clock === before.clock) return shown;
  if (!day && clock) throw new Problem("Give a day too, or no time.", { field: "expires_at" });
  if (!day) return undefined;
  const end = new Date(`${day}T${clock ?? "24:00"}`);
  if (end.getTime() > now()) return end.toISOString();
  throw new Problem("Give a time that is still to come.", { field: "expires_at" });
}
