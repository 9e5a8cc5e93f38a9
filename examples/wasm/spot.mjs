// Runs spot.wasm on a made-up second of sound. In a browser, fetch the module instead.
import { readFile } from "node:fs/promises";

const { instance } = await WebAssembly.instantiate(await readFile("spot.wasm"));
const { memory, features, spot } = instance.exports;

const mfcc = new Float32Array(memory.buffer, features(), 49 * 10);
mfcc.forEach((_, index) => (mfcc[index] = Math.sin(index)));
const result = spot();
if (!result) throw new Error("the model failed");
console.log(JSON.stringify([...new Float32Array(memory.buffer, result, 12)]));
