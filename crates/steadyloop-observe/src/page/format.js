// Numbers, times and keys as the page prints them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const amount = (number) => compact.format(number);
export const counted = (number, noun) => `${amount(number)} ${noun}${number === 1 ? "" : "s"}`;
export const clockTime = (moment) => new Date(moment).toLocaleTimeString();
export const dotted = (...facts) => facts.filter(Boolean).join(" · ");

/** From ten seconds up it has two units and rounds down, so that 90 minutes never reads as 2 h. */
export function duration(seconds) {
  if (seconds < 1e-6) return "under 1 µs";
  if (seconds < 1e-3) return `${Math.floor(seconds * 1e6)} µs`;
  if (seconds < 1) return `${Number((seconds * 1e3).toPrecision(2))} ms`;
  if (seconds < 10) return `${Number(seconds.toPrecision(2))} s`;
  const first = UNITS.findIndex(([size]) => seconds >= size);
  const [[size, unit], [smallerSize, smallerUnit] = []] = UNITS.slice(first);
  const rest = Math.floor((seconds % size) / smallerSize);
  return `${Math.floor(seconds / size)} ${unit}${rest > 0 ? ` ${rest} ${smallerUnit}` : ""}`;
}

/** A timer that is due waits only for a worker. */
export const fromNow = (seconds) => (seconds > 0 ? `in ${duration(seconds)}` : "now");

/** A key's `Debug` form, without the quotes that Rust puts around a plain string. */
export const plainKey = (key) => key.replace(/^"([^"]+)"$/s, "$1");
