"""Compare compiled libraries with onnxruntime and OpenVINO, by `onnxwright.bench`.

Inputs for a model `NAME/model.onnx` are read from `NAME/feeds*.npz`, or else made up. Each library
is verified, and the first pays for an empty cache of kernels. Decoders get a second table.
"""

import argparse
import ctypes
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import onnxwright

THREADS = (1, 2)
PEERS = {"onnxruntime": "onnxruntime", "openvino": "OpenVINO"}
RUNTIMES = {"library": "library", **PEERS}
PROMPT_TOKENS, NEW_TOKENS = 128, 32
READER = """
typedef long line __attribute__((vector_size(64), aligned(1)));
line sink;
void read_all(const char *data, long size, int streams) {
    line seen = {0};
    for (long at = 0, part = size / streams; at < part; at += sizeof seen)
        for (int stream = 0; stream < streams; stream++) {
            __builtin_prefetch(data + stream * part + at + 2048);
            seen |= *(const line *)(data + stream * part + at);
        }
    sink = seen;
}
"""


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    row(*cells)
    row("---", *["---:"] * (len(cells) - 1))


def name_of(source):
    return source.parent.name if source.stem == "model" else source.stem


def seconds_to_compile(source, library, *options):
    start = time.perf_counter()
    command = [sys.executable, "-m", "onnxwright", "compile", source, library, *options]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def measured(source, library, **options):
    """By runtime. OpenVINO is left out where it cannot run the model."""
    try:
        found = onnxwright.bench(source, library, runtime=list(PEERS), **options)
    except onnxwright.OnnxwrightError as error:
        if "OpenVINO" not in str(error):
            raise
        print(f"{name_of(source)}: {error}", file=sys.stderr)
        found = onnxwright.bench(source, library, **options)
    return {each.runtime: each for each in found.results}


def latency_cells(source, library, ratios, seconds):
    """The library's time over each peer's, for each input set, and the peaks on one thread."""
    sets = sorted(source.parent.glob("feeds*.npz")) or [None]
    few = {"prompt_tokens": 1, "new_tokens": 1}  # A decoder's peak is to be that of its inputs.
    runs = {
        threads: [
            measured(source, library, inputs=each, threads=threads, seconds=seconds, **few)
            for each in sets
        ]
        for threads in THREADS
    }
    cells = []
    for threads, peer in ratios:
        found = [e["library"].median_ms / e[peer].median_ms for e in runs[threads] if peer in e]
        ratios[threads, peer] += found
        cells.append(", ".join(f"{ratio:.2f}" for ratio in found) or "fails")
    for runtime in RUNTIMES:
        peaks = [each[runtime].peak_mb for each in runs[1] if runtime in each]
        cells.append(f"{max(peaks):.0f}" if peaks else "")
    return cells


def read_bandwidth(folder):
    """Bytes a second that one thread reads from memory, in as many streams as suit it best."""
    command = [os.environ.get("CC", "cc"), "-O3", "-march=native", "-shared", "-fPIC", "-xc", "-"]
    subprocess.run([*command, "-o", folder / "read.so"], input=READER, text=True, check=True)
    read, data = ctypes.CDLL(folder / "read.so").read_all, np.ones(1 << 29, np.uint8)
    start, size = ctypes.c_void_p(data.ctypes.data), ctypes.c_long(data.size)
    passes = (partial(read, start, size, streams) for streams in (1, 2, 4, 8))
    return data.size / min(min(timeit.repeat(each, number=1, repeat=5)) for each in passes)


def cache_bytes(library, tokens):
    caches = [e for e in onnxwright.signature(library).inputs if e.name.startswith("past")]
    widths = (math.prod(size for size in e.dims if size > 0) * int(e.type[1:]) // 8 for e in caches)
    return tokens * sum(widths)


def decoder_rows(source, library, seconds):
    """Each step is taken to read the whole file and the cache once."""
    midway, last = (cache_bytes(library, PROMPT_TOKENS + NEW_TOKENS // n) for n in (2, 1))
    lengths = {"prompt_tokens": PROMPT_TOKENS, "new_tokens": NEW_TOKENS}
    for threads in THREADS:
        for each in measured(source, library, threads=threads, seconds=seconds, **lengths).values():
            if rate := each.generated_tokens_per_second:
                cells = [name_of(source), RUNTIMES[each.runtime], threads]
                cells += [f"{each.prompt_tokens_per_second:.0f}", f"{rate:.1f}"]
                cells += [f"{each.peak_mb:.0f}", f"{(each.bytes + last) / 1e6:.0f}"]
                yield cells, rate * (each.bytes + midway)


def compare(models, cpu, seconds, folder):
    os.environ["XDG_CACHE_HOME"] = str(folder)
    library, decoding = folder / "model.so", []
    ratios = {(threads, peer): [] for threads in THREADS for peer in PEERS}
    titles = [f"Time / {PEERS[peer]}'s on {threads}" for threads, peer in ratios]
    peaks = [f"{title} MB" for title in RUNTIMES.values()]
    heading("Model", *titles, *peaks, "Compile, s", "Verified, s")
    for source in models:
        times = [
            seconds_to_compile(source, library, "--cpu", cpu, *o) for o in (["--no-verify"], [])
        ]
        cells = latency_cells(source, library, ratios, seconds)
        row(name_of(source), *cells, *(f"{each:.1f}" for each in times))
        if cache_bytes(library, 1):
            decoding += decoder_rows(source, library, seconds)
    for title, found in zip(titles, ratios.values()):
        if found:
            print(f"{title}: mean {statistics.geometric_mean(found):.2f}, worst {max(found):.2f}")
    if decoding:
        bandwidth = read_bandwidth(folder)
        print(f"\nOne thread reads {bandwidth / 1e9:.1f} GB/s.\n")
        rates = "Prompt tokens/s", "Generated tokens/s"
        heading("Decoder", "Runtime", "Threads", *rates, "Peak MB", "File + cache", "Of bandwidth")
        for cells, bytes_a_second in decoding:
            row(*cells, f"{bytes_a_second / bandwidth:.0%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--cpu", default="native")
    parser.add_argument("--seconds", type=float, default=1, help="for each figure")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(args.models, args.cpu, args.seconds, Path(folder))


if __name__ == "__main__":
    main()
