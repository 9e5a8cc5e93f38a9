// Reads and writes NumPy's .npy files.
import { readFileSync, writeFileSync } from "node:fs";

import { arrayOf, countOf } from "./tensors.js";

const MAGIC = "\x93NUMPY";

/** A tensor for the port: row-major and little-endian, whatever the file was. */
export function readArray(path, port) {
  const file = readFileSync(path);
  const refuse = (problem) => new Error(`${path}: ${problem}`);
  if (file.length < 12 || file.toString("latin1", 0, 6) !== MAGIC) {
    throw refuse("it is not a .npy file");
  }
  const start = file[6] === 1 ? 10 + file.readUInt16LE(8) : 12 + file.readUInt32LE(8);
  const header = file.toString("latin1", 10, start);
  const [, order, type] = /'descr': *'([<>|=])(\w+)'/.exec(header) ?? [];
  const [, shape] = /'shape': *\(([\dL, ]*)\)/.exec(header) ?? [];
  if (type === undefined || shape === undefined) throw refuse("its header is damaged");
  // ml_dtypes saves one of its types as "f1", and the others as raw bytes.
  if (type.replace(/^f1$/, "V1") !== port.npy) {
    throw refuse(`it has type ${type}, but input '${port.name}' is ${port.description}`);
  }
  const dims = shape.match(/\d+/g)?.map(Number) ?? [];
  const Elements = arrayOf(port.type);
  const width = Elements.BYTES_PER_ELEMENT;
  const end = start + countOf(dims) * width;
  if (file.length < end) throw refuse("it is cut short");
  const bytes = new Uint8Array(file.subarray(start, end));
  for (let at = 0; order === ">" && at < bytes.length; at += width) {
    bytes.subarray(at, at + width).reverse();
  }
  const data = new Elements(bytes.buffer);
  return { data: /'fortran_order': *True/.test(header) ? rowMajor(data, dims) : data, dims };
}

function rowMajor(data, dims) {
  return data.map((_, to) => {
    let from = 0;
    for (let axis = dims.length - 1; axis >= 0; to = Math.floor(to / dims[axis--])) {
      from = from * dims[axis] + (to % dims[axis]);
    }
    return data[from];
  });
}

export function writeArray(path, port, { data, dims }) {
  const shape = dims.map((size) => `${size}, `).join("");
  const fields = `{'descr': '<${port.npy}', 'fortran_order': False, 'shape': (${shape})}`;
  const text = `${fields.padEnd(Math.ceil((fields.length + 11) / 64) * 64 - 11)}\n`;
  const header = Buffer.from(`${MAGIC}\x01\0..${text}`, "latin1");
  header.writeUInt16LE(text.length, 8);
  writeFileSync(path, Buffer.concat([header, new Uint8Array(data.buffer)]));
}
