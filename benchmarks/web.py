"""Compare WebAssembly modules with onnxruntime-web under Node: download size and latency.

FOLDER is one in which `npm install onnxruntime-web` was run. Inputs for a model `NAME/model.onnx`
are read from `NAME/feeds0.npz`. Both sides have one thread, and take turns.
"""

import argparse
import gzip
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import onnxwright

RUNTIME_FILES = ("ort.wasm.min.mjs", "ort-wasm-simd-threaded.mjs", "ort-wasm-simd-threaded.wasm")
TIMING = """
import { readFileSync } from "node:fs";
import { load } from "./model.mjs";
const [runtime, source] = process.argv.slice(2), ort = await import(runtime);
ort.env.wasm.numThreads = 1;
const given = JSON.parse(readFileSync("feeds.json")), feeds = {}, tensors = {};
for (const [name, { type, shape, values }] of Object.entries(given)) {
  const data = type == "int64" ? BigInt64Array.from(values, BigInt) : Float32Array.from(values);
  feeds[name] = { data, shape }, tensors[name] = new ort.Tensor(type, data, shape);
}
const ours = await load(), theirs = await ort.InferenceSession.create(readFileSync(source));
const sides = [() => ours.run(feeds), () => theirs.run(tensors)], best = [Infinity, Infinity];
for (let turn = 0, end = performance.now() + 4000; turn < 8 || performance.now() < end; turn++) {
  const start = performance.now();
  await sides[turn % 2]();
  best[turn % 2] = Math.min(best[turn % 2], performance.now() - start);
}
console.log(JSON.stringify(best));
"""


def code_of(module):
    """A module without its data, which is nearly all weights."""
    content, kept, at = module.read_bytes(), b"", 8
    while at < len(content):
        size, end = 0, at + 1
        while True:
            size, end = size | (content[end] & 127) << 7 * (end - at - 1), end + 1
            if content[end - 1] < 128:
                break
        kept += content[at : end + size] if content[at] != 11 else b""
        at = end + size
    return kept


def kilobytes(*contents):
    plain, packed = (sum(len(f(each)) for each in contents) for f in (bytes, gzip.compress))
    return f"{plain / 1e3:,.0f} ({packed / 1e3:,.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    args = parser.parse_args()
    peer = args.folder.absolute() / "node_modules" / "onnxruntime-web" / "dist"
    sizes = kilobytes(*((peer / name).read_bytes() for name in RUNTIME_FILES))
    print(f"onnxruntime-web: {sizes} kB (with gzip)\n")
    print("| Model | Code, kB (with gzip) | ms | onnxruntime-web's | Ratio |")
    print("|---|---:|---:|---:|---:|")
    for source in args.models:
        with tempfile.TemporaryDirectory() as folder:
            onnxwright.compile(source, module := Path(folder, "model.wasm"), strict=True)
            feeds = {
                name: {"type": a.dtype.name, "shape": a.shape, "values": a.ravel().tolist()}
                for name, a in np.load(source.with_name("feeds0.npz")).items()
            }
            Path(folder, "feeds.json").write_text(json.dumps(feeds))
            Path(folder, "time.mjs").write_text(TIMING)
            command = ["node", "time.mjs", (peer / "ort.node.min.mjs").as_uri(), source.absolute()]
            ours, theirs = json.loads(subprocess.check_output(command, cwd=folder))
            code = kilobytes(code_of(module), module.with_suffix(".mjs").read_bytes())
        print(
            f"| {source.parent.name} | {code} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |"
        )


if __name__ == "__main__":
    main()
