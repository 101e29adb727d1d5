// Numbers and times as text. One that isn't known is a dash.
"use strict";

/** @typedef {(value: Figure) => string} Format */

/** @param {(value: number) => string} format @returns {Format} */
const known = (format) => (value) => (value == null ? "–" : format(value));

/** @param {[size: number, unit: string][]} units Smallest first */
const inUnits = (units) =>
  known((value) => {
    const [size, unit] = units.findLast(([size]) => Math.abs(value) >= size * 0.9995) ?? units[0];
    return value === 0 ? "0" : `${Number((value / size).toPrecision(Math.abs(value / size) < 1000 ? 3 : 4))} ${unit}`;
  });

/** @param {Intl.NumberFormatOptions} options */
const numeral = (options) => known(new Intl.NumberFormat("en", options).format);

const asCount = numeral({ maximumFractionDigits: 3 });
const asPercent = numeral({ style: "percent" });
const asCores = numeral({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
const asAmount = numeral({
  notation: "compact",
  maximumSignificantDigits: 3,
  maximumFractionDigits: 1,
  roundingPriority: "lessPrecision",
});
const asRate = known((value) => `${asAmount(value)}/s`);
const asBytes = inUnits([[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"], [2 ** 40, "TiB"]]);
const asDuration = inUnits([[1e-9, "ns"], [1e-6, "µs"], [1e-3, "ms"], [1, "s"], [60, "min"], [3600, "h"], [86400, "d"]]);

const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const CALENDAR = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
const asClock = known((time) => CLOCK.format(time * 1000));
const asDate = known((time) => CALENDAR.format(time * 1000));

/** @param {number} count @param {string} noun */
const counted = (count, noun) => `${asCount(count)} ${noun}${count === 1 ? "" : "s"}`;

/** The engine's messages start in lower case, or with a name in backticks. @param {string} text */
const capitalized = (text) => text.replace(/^[a-z]+(?= |$)/, (word) => word[0].toUpperCase() + word.slice(1));
