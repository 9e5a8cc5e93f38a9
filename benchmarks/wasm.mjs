// The half of wasm.py that runs in Node: `node wasm.mjs PACKAGE MODEL TURNS` prints JSON.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const WARM_UP_CALLS = 4; // Until V8 has optimised the hot functions of both.
const [folder, modelPath, turns] = process.argv.slice(2);
const { load, inputs, outputs } = await import(pathToFileURL(`${folder}/index.js`));
const { readArray } = await import(pathToFileURL(`${folder}/npy.mjs`));
const ort = createRequire(`${process.cwd()}/`)("onnxruntime-web");
ort.env.wasm.numThreads = 1;

const feeds = Object.fromEntries(
  inputs.map((port, index) => {
    const { data, dims } = readArray(`${folder}/in${index}.npy`, port);
    return [port.name, new ort.Tensor(port.type, data, dims)];
  }),
);
const ours = await load();
const theirs = await ort.InferenceSession.create(readFileSync(modelPath));

async function milliseconds(engine) {
  const start = performance.now();
  await engine.run(feeds);
  return performance.now() - start;
}

const pairs = [];
for (let turn = -WARM_UP_CALLS; turn < turns; turn++) {
  const pair = [await milliseconds(ours), await milliseconds(theirs)];
  if (turn >= 0) pairs.push(pair);
}
const median = (of) => pairs.map(of).sort((a, b) => a - b)[pairs.length >> 1];

const got = ours.run(feeds)[outputs[0].name].data;
const want = (await theirs.run(feeds))[outputs[0].name].data;
const norm = (numbers) => Math.sqrt(numbers.reduce((sum, number) => sum + number ** 2, 0));
console.log(
  JSON.stringify({
    ours: median(([a]) => a),
    theirs: median(([, b]) => b),
    lead: median(([a, b]) => b / a),
    difference: norm(got.map((number, index) => number - want[index])) / norm(want),
  }),
);
