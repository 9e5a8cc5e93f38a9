// Checks a caller's values, and turns them into the flat arrays of the compiled code, and back.

export class ModelError extends Error {
  constructor(code, message, options) {
    super(message, options);
    this.name = "ModelError";
    this.code = code;
  }
}

const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  bool: Uint8Array,
};
/** Other arrays whose bytes mean the same. */
const ALIASES = { uint8: "Uint8ClampedArray", float16: "Float16Array" };

/** A type that JavaScript lacks is held as its bits. */
export const arrayOf = (type) =>
  ARRAYS[type] ?? (type.endsWith("float16") ? Uint16Array : Uint8Array);

export const countOf = (dims) => dims.reduce((count, size) => count * size, 1);

/** The flat arrays of all the inputs, each as `{data, dims}`. */
export function pack(ports, feeds) {
  const given = new Map(Object.entries(feeds ?? {}));
  const values = ports.map(({ name }) => given.get(name));
  for (const { name } of ports) given.delete(name);
  for (const unknown of given.keys()) {
    const names = ports.map(({ name }) => `'${name}'`).join(", ") || "none";
    throw new ModelError("BAD_ARGUMENT", `there is no input '${unknown}': the model has ${names}`);
  }
  return ports.flatMap((port, index) => packInput(port, values[index]));
}

function packInput(port, value) {
  const absent = value === undefined || value === null;
  if (absent && !port.optional) {
    throw new ModelError("BAD_ARGUMENT", `input '${port.name}' is missing: ${port.description}`);
  }
  const flag = port.optional ? [{ data: Uint8Array.of(absent ? 0 : 1), dims: [] }] : [];
  if (port.form === "sequence") return [...flag, ...packSequence(port, value ?? [])];
  if (!absent) return [...flag, checked(port, value, `input '${port.name}'`)];
  const dims = port.dims.map((size) => (typeof size === "number" ? size : 0));
  return [...flag, { data: new (arrayOf(port.type))(countOf(dims)), dims }];
}

/** An output. `next(type)` gives its flat arrays, one after another. */
export function unpack(port, next) {
  const present = !port.optional || next("bool").data[0];
  let value = next(port.type);
  if (port.form === "sequence") value = unpackSequence(value, next("int64"));
  if (port.form === "unranked") {
    value.dims = value.dims.slice(value.dims.length - Number(next("int64").data[0]));
  }
  return present ? value : null;
}

function checked(port, value, subject) {
  const bare = Array.isArray(value) || ArrayBuffer.isView(value);
  if (!bare && !Array.isArray(value?.dims)) {
    throw new ModelError("BAD_ARGUMENT", `${subject} must be {data, dims}, or an array`);
  }
  const data = elements(port.type, bare ? value : value.data, subject);
  const dims = bare ? impliedDims(port, data.length, subject) : value.dims;
  const refuse = (problem) => new ModelError("BAD_SHAPE", `${subject} ${problem}`);
  if (!dims.every((size) => Number.isSafeInteger(size) && size >= 0)) {
    throw refuse(`has dims [${dims.join(", ")}], which are not all sizes`);
  }
  const fits = (size, axis) => typeof size !== "number" || size === dims[axis];
  if (port.dims && !(dims.length === port.dims.length && port.dims.every(fits))) {
    throw refuse(`has dims [${dims.join(", ")}], but the model takes ${port.description}`);
  }
  if (data.length !== countOf(dims)) {
    throw refuse(`has ${data.length} elements, but dims [${dims.join(", ")}] need ${countOf(dims)}`);
  }
  return { data, dims };
}

function impliedDims(port, count, subject) {
  const fixed = port.dims?.filter((size) => typeof size === "number");
  if (!fixed || port.dims.length > fixed.length + 1) {
    throw new ModelError("BAD_SHAPE", `${subject} needs its dims: it is ${port.description}`);
  }
  const free = Math.ceil(count / (countOf(fixed) || 1));
  return port.dims.map((size) => (typeof size === "number" ? size : free));
}

function elements(type, data, subject) {
  if (Array.isArray(data) && type in ARRAYS) return converted(type, data, subject);
  // By name, since `instanceof` fails on arrays from another frame or from a test runner's sandbox.
  const found = data?.[Symbol.toStringTag] ?? (Array.isArray(data) ? "Array" : typeof data);
  const Wanted = arrayOf(type);
  if (found === ALIASES[type]) return new Wanted(data.buffer, data.byteOffset, data.length);
  if (found === Wanted.name) return type === "bool" ? data.map(Boolean) : data;
  const problem = `is ${type}, so its data must be ${Wanted.name}, not ${found}`;
  throw new ModelError("BAD_ARGUMENT", `${subject} ${problem}`);
}

/** Floats are rounded. An integer that would change is refused. */
function converted(type, items, subject) {
  const data = new ARRAYS[type](items.length);
  const isFloat = type.startsWith("float");
  const isNumber = isFloat ? (item) => typeof item === "number" : Number.isInteger;
  const isBig = type.endsWith("int64");
  for (let index = 0; index < items.length; index++) {
    const item = typeof items[index] === "boolean" ? Number(items[index]) : items[index];
    let fits = typeof item === "bigint" || isNumber(item);
    if (fits) data[index] = isBig ? BigInt(item) : Number(item);
    fits &&= isFloat || (data[index] == item && (type !== "bool" || item <= 1));
    if (!fits) {
      const problem = `holds ${String(item)} at index ${index}, which is no ${type}`;
      throw new ModelError("BAD_ARGUMENT", `${subject} ${problem}`);
    }
  }
  return data;
}

/** All the elements in one vector, and a table with a row of sizes for each; -1 ends a row. */
function packSequence(port, value) {
  if (!Array.isArray(value)) {
    throw new ModelError("BAD_ARGUMENT", `input '${port.name}' must be an array of tensors`);
  }
  const items = Array.from(value, (item, index) =>
    checked(port, item, `element ${index} of input '${port.name}'`),
  );
  const width = items.reduce((most, { dims }) => Math.max(most, dims.length), port.width);
  const table = new BigInt64Array(items.length * width).fill(-1n);
  const all = new (arrayOf(port.type))(items.reduce((sum, { data }) => sum + data.length, 0));
  let start = 0;
  for (const [row, { data, dims }] of items.entries()) {
    table.set(dims.map(BigInt), row * width);
    all.set(data, start);
    start += data.length;
  }
  return [
    { data: all, dims: [all.length] },
    { data: table, dims: [items.length, width] },
  ];
}

function unpackSequence({ type, data }, table) {
  const [length, width] = table.dims;
  let end = 0;
  return Array.from({ length }, (_, row) => {
    const sizes = Array.from(table.data.subarray(row * width, (row + 1) * width), Number);
    const dims = sizes.filter((size) => size >= 0);
    return { type, data: data.slice(end, (end += countOf(dims))), dims };
  });
}
