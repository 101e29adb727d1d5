// What is shown is kept in the address's fragment, which a proxy leaves alone and a link can share.
"use strict";

/** @typedef {Record<string, string | undefined>} Query */

/** @returns {Query} */
const route = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** @param {Query} query Keys with no value are left out */
function encodeQuery(query) {
  const pairs = Object.entries(query).flatMap(([key, value]) => (value ? [[key, value]] : []));
  return String(new URLSearchParams(pairs)).replaceAll("%2F", "/");
}

/** The address of this page with some keys changed. @param {Query} changes */
const hrefWith = (changes) => `#${encodeQuery({ ...route(), ...changes })}`;

/** The address of another page of this topology. @param {Query} query */
function hrefTo(query) {
  const { cluster, topology } = route();
  return `#${encodeQuery({ cluster, topology, ...query })}`;
}

/** @param {Query} changes */
function go(changes) {
  location.hash = hrefWith(changes);
}
