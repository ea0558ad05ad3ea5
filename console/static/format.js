// Numbers, times and names as the page writes them. Times are in the browser's zone.

const NONE = "–";
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const times = (options) => new Intl.DateTimeFormat("en-GB", { hourCycle: "h23", ...options });
const [toMinute, toSecond] = [times({ timeStyle: "short" }), times({ timeStyle: "medium" })];
const toDay = times({ day: "numeric", month: "short" });

export const zone = times({ timeZoneName: "short" }).formatToParts().at(-1).value;
export const count = (value) => (value == null ? NONE : whole.format(value));
export const number = (value) => (Math.abs(value) >= 1000 ? count(value) : precise.format(value));
export const percent = (share) => (share == null ? NONE : `${Math.round(share * 100)}%`);
export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const words = (name) => String(name).replaceAll("_", " ");
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const minute = (time) => toMinute.format(new Date(time));
export const second = (time) => toSecond.format(new Date(time));
export const day = (time) => toDay.format(new Date(time));

/** The time, with its date unless that is today. */
export function moment(time) {
  const [then, today] = [new Date(time), new Date()];
  if (then.toDateString() === today.toDateString()) return second(then);
  const year = then.getFullYear() === today.getFullYear() ? "" : ` ${then.getFullYear()}`;
  return `${day(then)}${year} ${minute(then)}`;
}

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds < 90) return `${Math.max(Math.round(seconds), 0)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800
    ? `${Math.round(seconds / 3600)} h`
    : `${Math.round(seconds / 86_400)} days`;
}

/** Any value from an alert's evidence. */
export function plain(value) {
  if (value == null) return NONE;
  if (typeof value === "number") return number(value);
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (Array.isArray(value)) return value.map(plain).join(", ") || NONE;
  if (typeof value === "string") return value;
  return plain(Object.entries(value).map(([name, each]) => `${words(name)} ${plain(each)}`));
}
