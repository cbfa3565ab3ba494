// As c/driver.c, for the module in the working folder.
import { readFileSync, writeFileSync } from "node:fs";
import { load } from "./model.mjs";

const KINDS = {
  1: Float32Array, 2: Uint8Array, 3: Int8Array, 4: Uint16Array, 5: Int16Array, 6: Int32Array,
  7: BigInt64Array, 9: Uint8Array, 10: Uint16Array, 11: Float64Array, 12: Uint32Array,
  13: BigUint64Array,
};
const NAMES = ", f32, ui8, i8, ui16, i16, i32, i64, , i1, f16, f64, ui32, ui64".split(", ");
const write = (...numbers) => writeFileSync(1, BigInt64Array.from(numbers, BigInt));

write(0);
const input = readFileSync(0);
let at = 0;
const take = (Kind, count) =>
  new Kind(new Uint8Array(input.subarray(at, (at += count * Kind.BYTES_PER_ELEMENT))).buffer);
const numbers = (count) => Array.from(take(BigInt64Array, count), Number);

try {
  const model = await load("model.wasm", { seed: process.env.ONNXWRIGHT_SEED });
  numbers(1);
  const feeds = model.inputs.map(({ name }) => {
    const [type, rank] = numbers(2), shape = numbers(rank);
    return [name, { data: take(KINDS[type], shape.reduce((a, b) => a * b, 1)), shape }];
  });
  const results = model.run(Object.fromEntries(feeds));
  write(model.outputs.length);
  for (const { name, type } of model.outputs) {
    write(NAMES.indexOf(type), results[name].shape.length, ...results[name].shape);
    writeFileSync(1, results[name].data);
  }
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
