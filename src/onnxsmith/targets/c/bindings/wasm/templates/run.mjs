// Runs the model on .npy files, and writes its outputs as out0.npy, out1.npy and so on.
// A sequence is a folder of 0.npy, 1.npy and so on. An empty optional is "none", or no file.
import { existsSync, mkdirSync, rmSync, statSync } from "node:fs";

import { inputs, load, outputs } from "./index.js";
import { readArray, writeArray } from "./npy.mjs";

function readInput(port, path) {
  if (port.optional && path === "none") return null;
  if (port.form !== "sequence") return readArray(path, port);
  if (!statSync(path).isDirectory()) throw new Error(`${path}: a sequence is a folder`);
  const items = [];
  while (existsSync(`${path}/${items.length}.npy`)) {
    items.push(readArray(`${path}/${items.length}.npy`, port));
  }
  return items;
}

function writeOutput(port, stem, value) {
  if (port.form !== "sequence") {
    return value ? writeArray(`${stem}.npy`, port, value) : rmSync(`${stem}.npy`, { force: true });
  }
  // An earlier run's elements would be taken for this one's.
  for (let index = 0; existsSync(`${stem}/${index}.npy`); index++) rmSync(`${stem}/${index}.npy`);
  if (value) mkdirSync(stem, { recursive: true });
  value?.forEach((item, index) => writeArray(`${stem}/${index}.npy`, port, item));
}

const paths = process.argv.slice(2);
if (paths.length !== inputs.length || paths[0]?.startsWith("-")) {
  console.error("usage: node run.mjs INPUT.npy...");
  for (const port of inputs) console.error(`  input  ${port.name}: ${port.description}`);
  for (const port of outputs) console.error(`  output ${port.name}: ${port.description}`);
  process.exit(2);
}
try {
  const feeds = inputs.map((port, index) => [port.name, readInput(port, paths[index])]);
  const results = (await load()).run(Object.fromEntries(feeds));
  outputs.forEach((port, index) => writeOutput(port, `out${index}`, results[port.name]));
} catch (error) {
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
}
