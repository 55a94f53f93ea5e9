// Numbers and messages, for people.

const UNITS = [[86400, "d"], [3600, "h"], [60, "min"]];

export const count = (number) => number.toLocaleString([], { maximumFractionDigits: number < 100 ? 1 : 0 });

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export function duration(seconds) {
  const [size, unit] = UNITS.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${count(Math.ceil(seconds / size))} ${unit}`;
}

export const workerName = (id) => id.replace(/:\w+$/, "");
