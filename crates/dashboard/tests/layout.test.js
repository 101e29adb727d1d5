import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { runInNewContext } from "node:vm";

const source = readFileSync(new URL("../page/layout.js", import.meta.url), "utf8");
const { layOut, NODE } = runInNewContext(`${source}; ({ layOut, NODE })`);

/** Lays out components that are given as their inputs by name, and checks what must hold of any graph. */
function checked(inputs) {
  const layout = layOut(Object.entries(inputs).map(([name, from]) => ({ name, inputs: from.map((from) => ({ from })) })));
  const cells = [...layout.nodes.values()];
  for (const [index, { x, y }] of cells.entries()) {
    assert(x >= 0 && x + NODE.width <= layout.width && y >= NODE.height / 2 && y + NODE.height / 2 <= layout.height);
    assert(cells.slice(0, index).every((it) => it.x !== x || Math.abs(it.y - y) >= NODE.height), "nodes overlap");
  }
  assert.equal(layout.edges.length, Object.values(inputs).flat().length);
  for (const { path, label } of layout.edges) assert.doesNotMatch(`${path} ${label.x} ${label.y}`, /NaN|undefined|Infinity/);
  const backward = layout.edges.filter((it) => layout.nodes.get(it.from).x >= layout.nodes.get(it.to).x);
  return Array.from(backward, (it) => `${it.from} to ${it.to}`);
}

test("edges run from left to right, whatever the components' order", () => {
  assert.deepEqual(checked({ out: ["join", "a"], join: ["parse", "b"], parse: ["a"], a: [], b: [], alone: [] }), []);
});

test("only the edges that close a cycle run back", () => {
  assert.deepEqual(checked({ c: ["b"], b: ["a", "b"], a: ["spout", "c"], spout: [] }), ["b to b", "c to a"]);
  assert.deepEqual(checked({ a: ["b"], b: ["a"] }), ["b to a"]);
});

test("hundreds of components with long edges are all placed", () => {
  const chain = Array.from({ length: 400 }, (_, at) => [`c${at}`, at > 1 ? ["c0", `c${at - 1}`] : []]);
  assert.deepEqual(checked({ ...Object.fromEntries(chain), c1: ["c0", "c399"] }), ["c399 to c1"]);
});
