// Only checked by the TypeScript compiler, never run.
import { type Inputs, type Tensor, ModelError, load } from "awkward";
import * as summing from "./summing/index.js";

declare const feeds: Inputs;
const model = await load({ weights: new URL("file:///model.weights"), onProgress: (bytes) => bytes });
const { self, label, more, same, half } = model.run({ ...feeds, maybe: null, items: [[1, 2]] });
const typed: [Float32Array, BigInt64Array, Tensor<"float32">[]] = [self.data, label.data, more];
model.run({ ...feeds, type: self, call: half });
(await summing.load()).reset();
const code = (error: unknown) => error instanceof ModelError && error.code === "BAD_SHAPE";

// @ts-expect-error: It may be empty.
same.data;
// @ts-expect-error: Inputs are missing.
model.run({ type: self });
// @ts-expect-error: The elements have another type.
model.run({ ...feeds, type: label });
// @ts-expect-error: This model has no state.
model.reset();
