// Written by `onnxwright compile`. It loads a compiled model, in a browser or in Node.

const ARRAYS = {
  f32: Float32Array, f64: Float64Array, f16: Uint16Array, i1: Uint8Array,
  i8: Int8Array, i16: Int16Array, i32: Int32Array, i64: BigInt64Array,
  ui8: Uint8Array, ui16: Uint16Array, ui32: Uint32Array, ui64: BigUint64Array,
};
const NOT_SUPPORTED = 58;

/** `source` is a URL, a Response, the bytes or a WebAssembly.Module. In Node it may be a path. */
export async function load(source = new URL("./model.wasm", import.meta.url), { seed } = {}) {
  const module = await compiled(await source);
  const [section] = WebAssembly.Module.customSections(module, "onnxwright");
  if (!section) throw new TypeError("`onnxwright compile` did not build this module.");
  const { signature } = JSON.parse(new TextDecoder().decode(section));
  const imports = { wasi_snapshot_preview1: system(() => exports.memory.buffer, seed) };
  const { exports } = await WebAssembly.instantiate(module, imports);
  exports._initialize();
  return new Model(exports, signature);
}

async function compiled(source) {
  if (source instanceof WebAssembly.Module) return source;
  if (typeof source === "string" || source instanceof URL) {
    const isFile = globalThis.process?.versions?.node && !/^(https?|data|blob):/.test(source);
    // Not a literal, which a bundler would try to resolve for the browser.
    const files = isFile && (await import(/* webpackIgnore: true */ /* @vite-ignore */ "node:" + "fs/promises"));
    source = await (isFile ? files.readFile(/^file:/.test(source) ? new URL(source) : source) : fetch(source));
  }
  if (!(source instanceof Response)) return WebAssembly.compile(source);
  if (!source.ok) throw new Error(`Cannot fetch ${source.url}: status ${source.status}.`);
  return source.headers.get("Content-Type") === "application/wasm"
    ? WebAssembly.compileStreaming(source)
    : WebAssembly.compile(await source.arrayBuffer());
}

/** The little of WASI that a model uses. */
function system(memory, seed) {
  const setting = new TextEncoder().encode(`ONNXWRIGHT_SEED=${seed ?? ""}\0`);
  const bytes = (at, count) => new Uint8Array(memory(), at >>> 0, count);
  const store = (at, number) => new DataView(memory()).setUint32(at >>> 0, number, true);
  const calls = {
    environ_sizes_get: (count, size) => (store(count, 1), store(size, setting.length), 0),
    environ_get: (list, text) => (store(list, text), bytes(text, setting.length).set(setting), 0),
    random_get: (at, count) => (bytes(at, count).forEach((_, i, all) => (all[i] = Math.random() * 256)), 0),
  };
  return new Proxy(calls, { get: (_, name) => calls[name] ?? (() => NOT_SUPPORTED) });
}

class Model {
  #library; #workspace; #stack; #room = 0; #roomBytes = 0;

  constructor(library, { inputs, outputs }) {
    const described = (side) => side.map(({ name, type, dims }) => ({ name, type, dims }));
    this.inputs = described(inputs);
    this.outputs = described(outputs);
    this.#library = library;
    this.#workspace = library.ow_session_open();
    this.#stack = library.ow_module_stack();
  }

  /** The outputs by name, each as `{ data, shape }`. */
  run(feeds) {
    const names = this.inputs.map((input) => input.name);
    const unknown = Object.keys(feeds).find((name) => !names.includes(name));
    if (unknown !== undefined) throw new TypeError(`There is no input "${unknown}". These exist: ${names.join(", ")}.`);
    const tensors = this.inputs.map((input) => checked(input, feeds[input.name]));
    const library = this.#library, axes = sum(this.outputs.map(({ dims }) => dims.length));
    const words = 1 + sum(tensors.map(({ shape }) => 1 + shape.length)) + axes + this.outputs.length;
    const start = this.#reserve(8 * words + sum(tensors.map(({ data }) => padded(data.byteLength))));
    const request = [1];
    let at = start + 8 * words;
    for (const { data, shape } of tensors) {
      this.#view(Uint8Array, at, data.byteLength).set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
      request.push(at, ...shape);
      at += padded(data.byteLength);
    }
    this.#view(BigInt64Array, start, request.length).set(request.map(BigInt));
    const sizesAt = start + 8 * request.length, addressesAt = sizesAt + 8 * axes;
    this.#call(() => library.ow_session_compute(this.#workspace, start, sizesAt));

    const sizes = Array.from(this.#view(BigInt64Array, sizesAt, axes), Number);
    const shapes = this.outputs.map(({ dims }) => sizes.splice(0, dims.length));
    const lengths = this.outputs.map(({ type }, i) => padded(product(shapes[i]) * ARRAYS[type].BYTES_PER_ELEMENT));
    const results = this.#allocate(sum(lengths));
    try {
      at = results;
      const addresses = lengths.map((length) => (at += length) - length);
      this.#view(BigInt64Array, addressesAt, addresses.length).set(addresses.map(BigInt));
      this.#call(() => library.ow_session_collect(this.#workspace, addressesAt));
      return Object.fromEntries(this.outputs.map(({ name, type }, i) => {
        const data = this.#view(ARRAYS[type], addresses[i], product(shapes[i])).slice();
        return [name, { data, shape: shapes[i] }];
      }));
    } finally {
      library.ow_module_free(results);
    }
  }

  /** Memory may grow in any call, which ends the earlier views. */
  #view(Kind, at, count) {
    return new Kind(this.#library.memory.buffer, at, count);
  }

  #allocate(bytes) {
    const at = bytes < 2 ** 31 && this.#library.ow_module_allocate(bytes + 8) >>> 0;
    if (!at) throw new RangeError(`There is no memory left for ${bytes} bytes.`);
    return at;
  }

  #reserve(bytes) {
    if (bytes > this.#roomBytes) {
      this.#library.ow_module_free(this.#room);
      this.#room = this.#roomBytes = 0;
      this.#room = this.#allocate(bytes);
      this.#roomBytes = bytes;
    }
    return this.#room;
  }

  #call(step) {
    const message = this.#library.ow_session_message(this.#workspace) >>> 0;
    this.#view(Uint8Array, message, 1)[0] = 0;
    try {
      step();
    } catch (trap) {
      this.#library.ow_module_restore_stack(this.#stack);
      const text = this.#view(Uint8Array, message, 1024);
      throw text[0] ? new RangeError(new TextDecoder().decode(text.subarray(0, text.indexOf(0)))) : trap;
    }
  }
}

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const product = (numbers) => numbers.reduce((a, b) => a * b, 1);
const padded = (bytes) => Math.ceil(bytes / 8) * 8;

/** An array alone will do where its length decides the shape. */
function checked({ name, type, dims }, given) {
  if (given == null) throw new TypeError(`Input "${name}" is missing.`);
  const data = given.data ?? given, kind = data[Symbol.toStringTag];
  const alike = { f16: "Float16Array", ui8: "Uint8ClampedArray" }[type] ?? ARRAYS[type].name;
  if (kind !== ARRAYS[type].name && kind !== alike) {
    throw new TypeError(`Input "${name}" takes a ${ARRAYS[type].name}, not a ${kind ?? data.constructor?.name}.`);
  }
  let shape = given.shape ?? given.dims;
  if (!shape && dims.filter((size) => size < 0).length > 1) {
    throw new TypeError(`Input "${name}" has several open sizes. Pass it as { data, shape }.`);
  }
  const fixed = product(dims.filter((size) => size >= 0));
  shape = Array.from(shape ?? dims.map((size) => (size < 0 ? data.length / (fixed || 1) : size)), Number);
  if (shape.length !== dims.length) {
    throw new RangeError(`Input "${name}" has rank ${shape.length}, but the model takes rank ${dims.length}.`);
  }
  if (!shape.every(Number.isSafeInteger) || product(shape) !== data.length) {
    throw new RangeError(`Input "${name}" has ${data.length} elements, which do not fill [${given.shape ?? given.dims ?? dims}].`);
  }
  return { data, shape };
}
