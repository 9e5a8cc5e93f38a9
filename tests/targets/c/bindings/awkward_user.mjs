// Uses the packages of tests/support/bindings.py, and prints a name and the labels.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";

import { ModelError, inputs, load, outputs } from "awkward";
import * as summing from "./summing/index.js";

const failure = (code, words) => (error) => {
  assert.ok(error instanceof ModelError, error);
  assert.equal(error.code, code, error.message);
  assert.match(error.message, words);
  return true;
};

const ids = inputs[1].name;
const feeds = {
  type: { data: Float32Array.of(0, 1, 2, 5, 4, 3), dims: [2, 3] },
  [ids]: [0, -1n],
  ["__proto__"]: Uint8Array.of(2),
  call: new Uint16Array(2),
  items: [[1, 2, 3, 4]],
};
const model = await load();
const first = model.run(feeds);
assert.deepEqual(first.label, { type: "int64", data: BigInt64Array.of(2n, 0n), dims: [2] });
assert.deepEqual(first.more[0], { type: "float32", data: Float32Array.of(1, 2, 3, 4), dims: [2, 2] });
assert.equal(first.same, null);

for (const [change, code, words] of [
  [{ [ids]: [0, 5] }, "BAD_INDEX", /Gather/],
  [{ [ids]: [0] }, "BAD_SHAPE", /has size 1/],
  [{ [ids]: [0, 0.5] }, "BAD_ARGUMENT", /0.5 at index 1/],
  [{ [ids]: [0, 2n ** 63n] }, "BAD_ARGUMENT", /no int64/],
  [{ [ids]: new Int32Array(2) }, "BAD_ARGUMENT", /BigInt64Array, not Int32Array/],
  [{ type: { data: new Float32Array(6), dims: [3, 2] } }, "BAD_SHAPE", /takes float32/],
  [{ type: { data: new Float32Array(5), dims: [2, 3] } }, "BAD_SHAPE", /5 elements/],
  [{ type: { data: new Float32Array(3), dims: [NaN, 3] } }, "BAD_SHAPE", /not all sizes/],
  [{ type: undefined }, "BAD_ARGUMENT", /'type' is missing/],
  [{ tpye: [] }, "BAD_ARGUMENT", /no input 'tpye'/],
  [{ call: [1, 2] }, "BAD_ARGUMENT", /Uint16Array/],
  [{ items: [[1, 2, 3]] }, "BAD_SHAPE", /element 0 of input 'items'/],
]) {
  assert.throws(() => model.run({ ...feeds, ...change }), failure(code, words));
}

// The memory grows in the middle of this call, and the first one's outputs must outlive that.
const many = 300000;
const large = model.run({ ...feeds, type: new Float32Array(3 * many), [ids]: new BigInt64Array(many) });
assert.deepEqual(large.self.dims, [many, 3]);
assert.deepEqual(model.run({ ...feeds, type: [], [ids]: [] }).self.dims, [0, 3]);
assert.deepEqual(model.run(feeds), first);

const weights = await readFile("exported/model.weights");
const wasm = await WebAssembly.compile(await readFile("exported/model.wasm"));
for (const source of [weights, new Response(weights), "exported/model.weights"]) {
  let share;
  const onProgress = (loaded, total) => (share = loaded / total);
  assert.deepEqual((await load({ wasm, weights: source, onProgress })).run(feeds), first);
  assert.equal(share, 1);
}
const flipped = (index) => weights.map((byte, at) => byte ^ (at === index));
for (const [options, code, words] of [
  [{ weights: weights.subarray(1) }, "DAMAGED_WEIGHTS", /bytes/],
  [{ weights: flipped(0) }, "DAMAGED_WEIGHTS", /damaged/],
  [{ weights: flipped(weights.length - 1) }, "WRONG_WEIGHTS", /another/],
  [{ wasm: "summing/model.wasm" }, "WRONG_WEIGHTS", /another/],
  [{ wasm: "package.json" }, "BAD_MODULE", /package.json/],
  [{ weights: "absent" }, "UNREADABLE", /absent/],
]) {
  await assert.rejects(load(options), failure(code, words));
}
await assert.rejects(load({ signal: AbortSignal.abort() }), { name: "AbortError" });

assert.deepEqual([summing.inputs[0].scale, summing.inputs[0].zeroPoint], [0.5, -3]);
const counter = await summing.load();
const sum = () => counter.run({ codes: [-1, 1] }).y.data[0];
assert.deepEqual([sum(), sum(), counter.reset(), sum()], [3, 6, undefined, 3]);

console.log(JSON.stringify([ids, outputs.at(-1).labels]));
