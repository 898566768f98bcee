// Numbers, times and names as people read them. A dash is unknown.

import { CHANNEL_WORDS } from "./channels.js";
import { FINDING_WORDS } from "./findings.js";

export const UNKNOWN = "–";
export const HOUR_S = 3600;
export const DAY_S = 86400;

const WORDS = {
  ...CHANNEL_WORDS,
  ...FINDING_WORDS,
  hbm: "HBM stacks",
  nvlink_connectors: "NVLink connectors",
  dust: "Dust clearance",
  paste: "Paste inspection",
  audit: "Coolant and fan audit",
  cooling: "Cooling change",
  swap: "Swap or RMA",
};
const numberFormats = [];
const timeFormats = {};

export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const uncapitalised = (text) => text.charAt(0).toLowerCase() + text.slice(1);
export const words = (code) => capitalised(Object.hasOwn(WORDS, code) ? WORDS[code] : code.replaceAll("_", " "));

export function number(value, decimals = 0, unit = "") {
  if (value == null) return UNKNOWN;
  numberFormats[decimals] ??= new Intl.NumberFormat("en-US", {
    minimumFractionDigits: decimals,
    maximumFractionDigits: decimals,
    signDisplay: "negative",
  });
  const digits = numberFormats[decimals].format(value).replace("-", "−");
  return unit ? `${digits}\u00a0${unit}` : digits;
}

/** With as many decimals as its size calls for. */
export function amount(value, unit = "") {
  const size = Math.abs(value);
  if (size && size < 0.1) return number(value, Math.min(6, 1 - Math.floor(Math.log10(size))), unit);
  return number(value, size >= 10 || Number.isInteger(value) ? 0 : size >= 1 ? 1 : 2, unit);
}

export const celsius = (value, decimals = 0) => number(value, decimals, "°C");
export const level = (value) => celsius(value, Number.isInteger(value) ? 0 : 1);
export const percent = (share) => (share == null ? UNKNOWN : `${amount(100 * share)}%`);
export const signed = (value, text) => (value > 0 ? `+${text}` : text);
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds == null) return UNKNOWN;
  if (seconds < 90) return amount(seconds < 1 ? seconds : Math.round(seconds), "s");
  if (seconds < 90 * 60) return number(seconds / 60, 0, "min");
  if (seconds < 2 * DAY_S) return amount(Math.round(seconds / 360) / 10, "h");
  return number(seconds / DAY_S, 0, "days");
}

/** Time above a threshold. */
export const minutes = (value) => (value > 0 && value < 1 ? duration(Math.max(1, 60 * value)) : amount(value, "min"));
export const wear = (hours) => (hours > 0 && hours < 0.01 ? `<${number(0.01, 2, "h")}` : amount(hours, "h"));

export const ago = (seconds) => (seconds < 5 ? "just now" : `${duration(seconds)} ago`);

/** `parts` is some of: year, day, time, second, utc. */
export function moment(timeS, parts = "day time") {
  const has = (part) => parts.includes(part) || undefined;
  timeFormats[parts] ??= new Intl.DateTimeFormat("en-GB", {
    year: has("year") && "numeric",
    month: has("day") && "short",
    day: has("day") && "numeric",
    hour: has("time") && "2-digit",
    minute: has("time") && "2-digit",
    second: has("second") && "2-digit",
    timeZone: has("utc") && "UTC",
    timeZoneName: has("zone") && "short",
  });
  return timeFormats[parts].format(timeS * 1000);
}

/** As much of a time as tells it from others this far away. */
export function tick(timeS, stepS) {
  const isMidnight = new Date(timeS * 1000).toTimeString().startsWith("00:00:00");
  if (stepS >= DAY_S || isMidnight) return moment(timeS, stepS > 60 * DAY_S ? "year day" : "day");
  return moment(timeS, stepS < 60 ? "time second" : "time");
}

/** For a log that has no dates. */
export function elapsed(seconds) {
  const two = (value) => String(Math.floor(value) % 60).padStart(2, "0");
  return `${Math.floor(seconds / HOUR_S)}:${two(seconds / 60)}:${two(seconds)}`;
}

/** A function that drops the domain from a host or a label, unless only that tells these hosts apart. */
export function shortener(hosts) {
  const short = (host) => (/^[\d.]+(:|$)/.test(host) ? host : host.split(".")[0] || host);
  const byShort = Map.groupBy(new Set(hosts.filter(Boolean)), short);
  return (host, label = host) => (host && byShort.get(short(host))?.length === 1 && label.startsWith(host) ? short(host) + label.slice(host.length) : label);
}

export const kelvin = (value, decimals = 1) => signed(Number(value.toFixed(decimals)), number(value, decimals, "K"));

export function place(position, withLoop = true) {
  const { rack, height, loop } = position ?? {};
  const parts = [rack && `rack ${rack}`, height != null && `height ${height}`, withLoop && loop && `loop ${loop}`];
  return parts.filter(Boolean).join(", ");
}
