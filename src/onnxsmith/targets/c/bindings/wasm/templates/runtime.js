// Loads the WebAssembly module and its weights, and calls it.
import { ModelError, arrayOf, countOf, pack, unpack } from "./tensors.js";

/** By the numbers of the C interface. */
const CODES = {
  1: "BAD_SHAPE",
  2: "BAD_INPUT",
  3: "BAD_INDEX",
  4: "NO_MEMORY",
  16: "BAD_ARGUMENT",
  19: "DAMAGED_WEIGHTS",
  20: "WRONG_WEIGHTS",
};
const PAGE_BYTES = 65536;
const ALIGNMENT = 16;

export async function open(signature, { wasm, weights, onProgress, signal }) {
  const core = await instantiate(wasm, signal);
  const address = await loadWeights(core, weights, signature.expected, onProgress, signal);
  return new Model(core, signature, address);
}

class Model {
  #core;
  #inputs;
  #outputs;
  #context;
  /** The arguments of a call: a pointer for each flat array, and all their sizes. */
  #pointers;
  #shapes;
  /** Room for the inputs. It only grows. */
  #staging = { address: 0, bytes: 0 };

  constructor(core, { inputs, outputs, expected }, weights) {
    const ranks = [...inputs, ...outputs].flatMap((port) => port.ranks);
    this.#core = core;
    this.#inputs = inputs;
    this.#outputs = outputs;
    this.#pointers = this.#allocate(4 * ranks.length);
    this.#shapes = this.#allocate(ranks.reduce((bytes, rank) => bytes + 8 * rank, 8));
    const status = core.model_create_from_memory(this.#pointers, weights, expected.bytes, 1);
    if (status) throw this.#failure(status, core.model_status_text(status));
    this.#context = new DataView(core.memory.buffer).getUint32(this.#pointers, true);
  }

  run(feeds) {
    const cursor = this.#write(pack(this.#inputs, feeds));
    const status = this.#core.model_run_flat(this.#context, this.#pointers, this.#shapes);
    if (status) throw this.#failure(status, this.#core.model_message(this.#context));
    return this.#read(cursor);
  }

  reset() {
    this.#core.model_reset?.(this.#context);
  }

  /** Copies the inputs in. Returns where the outputs' pointers and sizes will be. */
  #write(arrays) {
    const room = ({ data }) => Math.ceil(data.byteLength / ALIGNMENT) * ALIGNMENT;
    let address = this.#stage(arrays.reduce((bytes, array) => bytes + room(array), ALIGNMENT));
    let [pointer, size] = [this.#pointers, this.#shapes];
    const { buffer } = this.#core.memory; // Growing replaces it, so it is never kept.
    const view = new DataView(buffer);
    for (const array of arrays) {
      new array.data.constructor(buffer, address, array.data.length).set(array.data);
      view.setUint32(pointer, address, true);
      array.dims.forEach((dim, axis) => view.setBigInt64(size + 8 * axis, BigInt(dim), true));
      pointer += 4;
      size += 8 * array.dims.length;
      address += room(array);
    }
    return { pointer, size };
  }

  /** Copies the outputs out, since the next run overwrites them. */
  #read({ pointer, size }) {
    const { buffer } = this.#core.memory;
    const view = new DataView(buffer);
    const ranks = this.#outputs.flatMap((port) => port.ranks).values();
    const next = (type) => {
      const dims = [];
      for (let left = ranks.next().value; left; left--, size += 8) {
        dims.push(Number(view.getBigInt64(size, true)));
      }
      const count = countOf(dims);
      const address = count && view.getUint32(pointer, true);
      pointer += 4;
      return { type, data: new (arrayOf(type))(buffer, address, count).slice(), dims };
    };
    return Object.fromEntries(this.#outputs.map((port) => [port.name, unpack(port, next)]));
  }

  #stage(bytes) {
    if (bytes > this.#staging.bytes) {
      const address = this.#allocate(bytes);
      this.#core.free(this.#staging.address);
      this.#staging = { address, bytes };
    }
    return this.#staging.address;
  }

  #allocate(bytes) {
    const address = bytes < 2 ** 31 && this.#core.malloc(bytes) >>> 0;
    if (!address) throw new ModelError("NO_MEMORY", `not enough memory for ${bytes} bytes`);
    return address;
  }

  #failure(status, message) {
    const bytes = new Uint8Array(this.#core.memory.buffer, message >>> 0);
    const text = new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
    return new ModelError(CODES[status], text);
  }
}

async function instantiate(source, signal) {
  let code = source;
  if (!(source instanceof WebAssembly.Module)) {
    const parts = [];
    await read(source, signal, (chunk) => parts.push(chunk));
    code = await new Blob(parts).arrayBuffer();
  }
  let core;
  // The time seeds the random operators. Nothing else is asked of the system.
  const clock_time_get = (_clock, _precision, result) => {
    const nanoseconds = BigInt(Date.now()) * 1000000n + BigInt(Math.floor(1e6 * Math.random()));
    new DataView(core.memory.buffer).setBigUint64(result >>> 0, nanoseconds, true);
    return 0;
  };
  try {
    const made = await WebAssembly.instantiate(code, { wasi_snapshot_preview1: { clock_time_get } });
    core = (made.instance ?? made).exports;
    core._initialize();
  } catch (cause) {
    const problem = "is not this model's code, or this engine lacks WebAssembly SIMD";
    throw new ModelError("BAD_MODULE", `${nameOf(source)} ${problem}: ${cause.message}`, { cause });
  }
  return core;
}

/** Straight into pages of their own, so that there is never a second copy. Returns the address. */
async function loadWeights({ memory }, source, { bytes, fingerprint }, onProgress, signal) {
  let address;
  try {
    address = memory.grow(Math.ceil(bytes / PAGE_BYTES)) * PAGE_BYTES;
  } catch (cause) {
    throw new ModelError("NO_MEMORY", `not enough memory for ${bytes} bytes of weights`, { cause });
  }
  const place = new Uint8Array(memory.buffer, address, bytes);
  let loaded = 0;
  await read(source, signal, (chunk) => {
    if (loaded + chunk.length <= bytes) place.set(chunk, loaded);
    loaded += chunk.length;
    onProgress?.(Math.min(loaded, bytes), bytes);
  });
  if (loaded !== bytes) {
    const problem = `has ${loaded} bytes, but this model's weights have ${bytes}`;
    throw new ModelError("DAMAGED_WEIGHTS", `${nameOf(source)} ${problem}`);
  }
  // The module checks this too, but a stale cache may have given us the pair of an older export.
  if (new TextDecoder().decode(place.subarray(-fingerprint.length)) !== fingerprint) {
    throw new ModelError("WRONG_WEIGHTS", `${nameOf(source)} belongs to another model or export`);
  }
  return address;
}

async function read(source, signal, receive) {
  for await (const chunk of chunksOf(source, signal)) {
    signal?.throwIfAborted();
    receive(chunk);
  }
}

async function* chunksOf(source, signal) {
  try {
    if (ArrayBuffer.isView(source)) {
      yield new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
    } else if (source.byteLength !== undefined) {
      yield new Uint8Array(source);
    } else if (!isLocation(source)) {
      yield* chunksOfResponse(source);
    } else if (isFile(source)) {
      yield* chunksOfFile(source);
    } else {
      yield* chunksOfResponse(await fetch(source, { signal }));
    }
  } catch (cause) {
    signal?.throwIfAborted();
    throw new ModelError("UNREADABLE", `cannot read ${nameOf(source)}: ${cause.message}`, { cause });
  }
}

function isFile(source) {
  if (!globalThis.process?.versions?.node) return false;
  return /^file:/i.test(source) || !(globalThis.location || /^(https?|data|blob):/i.test(source));
}

async function* chunksOfFile(source) {
  const hidden = "node:fs"; // From bundlers for the web, which would try to include it.
  const { createReadStream } = await import(/* webpackIgnore: true */ /* @vite-ignore */ hidden);
  const path = /^file:/i.test(source) ? new URL(source) : source;
  yield* createReadStream(path, { highWaterMark: 1 << 20 });
}

/** Safari cannot iterate over a stream. */
async function* chunksOfResponse(response) {
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  const reader = response.body.getReader();
  for (let step; !(step = await reader.read()).done; ) yield step.value;
}

const isLocation = (source) => typeof source === "string" || source.href !== undefined;

const nameOf = (source) => (isLocation(source) ? String(source) : source.url || "the given data");
