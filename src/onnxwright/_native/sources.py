"""Write all that a library is built from into one folder."""

from __future__ import annotations

import hashlib
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnxwright._analysis.lineage import Lineage
from onnxwright._dims import Condition
from onnxwright._errors import ModelError
from onnxwright._io import Document
from onnxwright._ir import Model, Value
from onnxwright._native.caches import cache_pairs
from onnxwright._native.codegen.code import MOST_AXES
from onnxwright._native.cpu import Cpu, stand_ins
from onnxwright._native.generator import generate
from onnxwright._native.interface import c_suffix, interface_source, model_header
from onnxwright._native.platforms import Kind, Platform
from onnxwright._native.profile import calls_text
from onnxwright._native.record import ELEMENTS, Record
from onnxwright._native.refusals import VERDICT
from onnxwright._native.selection import select_kernels
from onnxwright._native.toolchain import Unit
from onnxwright._results import Signature, SignatureEntry
from onnxwright._version import __version__

PACKAGED = Path(__file__).with_name("c")
_DECLARED = re.compile(
    r"^(?!static|typedef|struct \w+;|OW_INLINE)\w[\w *]*?\b(ow_\w+)(?:\([^{;]*\)|\[[^;=]*\])?;",
    re.MULTILINE,
)
"""A declaration of a function or a constant that another file defines."""
_MOST_OPTIMIZED_BYTES = 1 << 20
"""Of `graph.c`, which only makes calls. Optimizing a longer one takes most of the build's time."""
_SLACK = 4096
"""Kernels may read so many bytes past the last weight."""
_LEFT_OUT = {
    Kind.SHARED: {"module"},
    Kind.STATIC: {"module", "session"},
    Kind.OBJECT: {"module", "session"},
    Kind.MODULE: {"entry", "tensors", "untagged"},
}
"""The parts of the runtime that serve other clients."""
_TYPE_NAMES = {element.onnx_number: name for name, element in ELEMENTS.items()}


@dataclass(frozen=True)
class Recipe:
    """What is settled before a model is lowered."""

    cpus: Sequence[Cpu]
    """Best first. Kernels are chosen for the first, and are right on all."""
    platform: Platform
    kind: Kind
    tag: str
    signature: Signature
    conditions: Sequence[Condition]
    source: Document
    """In whose names a profile speaks."""


def require_passable(signature: Signature) -> None:
    """Refuse the inputs and outputs that no library can have."""
    problems = []
    for side, entries in (("Input", signature.inputs), ("Output", signature.outputs)):
        for entry in entries:
            subject = f"{side} '{entry.name}'"
            if entry.type not in ELEMENTS and (side, entry.type) != ("Output", "undefined"):
                problems.append(f"{subject} has type {entry.type}, which a library cannot pass.")
            elif entry.dims is None and side == "Input":
                problems.append(f"{subject} has no rank. Give it a shape with --input-shape.")
            elif len(entry.dims or ()) > MOST_AXES:
                problems.append(f"{subject} has more than {MOST_AXES} axes.")
    if problems:
        raise ModelError("\n  ".join([VERDICT, *problems]))


def write_sources(model: Model, recipe: Recipe, folder: Path) -> tuple[list[Unit], Signature]:
    """`model` is lowered, and is used up. Return what to build, and the library's signature."""
    names = [declared.name for declared in model.graph.declared_outputs]
    inputs = recipe.signature.inputs
    caches = [inputs[index].name for index in cache_pairs(recipe.signature)]
    sources = Lineage(recipe.source).groups(model.graph)
    plan = select_kernels(model, recipe.cpus[0], recipe.conditions, caches)
    kernels = generate(plan, folder, recipe.platform.is_big_endian)
    _require_room(folder / "weights.bin", recipe.platform)
    (folder / "plan.txt").write_text(str(plan))
    promised = {entry.name: entry for entry in recipe.signature.outputs}
    outputs = [_output(n, value, promised.get(n)) for n, value in zip(names, model.graph.outputs)]
    signature = replace(recipe.signature, outputs=outputs)
    require_passable(signature)
    record = Record(
        onnxwright=__version__,
        system=recipe.platform.system,
        machine=recipe.platform.machine,
        kind=recipe.kind,
        cpu=",".join(cpu.name for cpu in recipe.cpus),
        tag=recipe.tag,
        signature=signature,
    )
    # Only a shared library can hide its inner symbols from those of another model.
    suffix = c_suffix(recipe.tag) if recipe.kind in (Kind.STATIC, Kind.OBJECT) else ""
    multiplies_bytes = bool({"multiply_bytes", "multiply_blocks"} & set(plan.kernel_files))
    running = stand_ins(recipe.cpus, multiplies_bytes)
    variants = {cpu.name: other.name + suffix for cpu, other in running.items()}
    calls = calls_text(plan, sources)
    (folder / "interface.c").write_text(interface_source(record, calls, variants))
    (folder / "model.h").write_text(model_header(recipe.tag))
    weights = _weights_source(folder / "weights.bin", recipe.platform, f"ow_weights{suffix}")
    (folder / "weights.s").write_text(weights)
    _write_headers(folder, suffix)
    units = [Unit(_copy_into(folder, path), ("-O2",), fixed=True) for path in _runtime(recipe)]
    fixed = [_copy_into(folder, path) for path in sorted(set(kernels))]
    loops = sorted(path.name for path in folder.glob("loops*.c"))
    effort = "-O0" if (folder / "graph.c").stat().st_size > _MOST_OPTIMIZED_BYTES else "-O1"
    for cpu in dict.fromkeys(running.values()):
        tuned = (*cpu.flags, f"-DOW_VARIANT={variants[cpu.name]}")
        units += [Unit(source, ("-O3", *tuned), fixed=True) for source in fixed]
        units += [Unit(source, ("-O3", *tuned)) for source in loops]
        units.append(Unit("graph.c", (effort, *tuned)))
    return [*units, Unit("interface.c", ("-O1",)), Unit("weights.s", ())], signature


def _runtime(recipe: Recipe) -> list[Path]:
    system = {"linux": "posix", "macos": "posix"}.get(
        recipe.platform.system, recipe.platform.system
    )
    parts = (
        p for p in sorted(PACKAGED.glob("runtime/*.c")) if p.stem not in _LEFT_OUT[recipe.kind]
    )
    return [*parts, PACKAGED / "runtime" / "systems" / f"{system}.c"]


def _require_room(weights: Path, platform: Platform) -> None:
    gigabytes = weights.stat().st_size / 2**30
    if platform.most_gigabytes and gigabytes > platform.most_gigabytes:
        raise ModelError(
            f"{VERDICT} Its weights take {gigabytes:.2f} GB, and a library for {platform.name}"
            f" holds {platform.most_gigabytes} GB. `onnxwright quantize --weights` shrinks them."
        )


def _write_headers(folder: Path, suffix: str) -> None:
    for header in PACKAGED.rglob("*.h"):
        _copy_into(folder, header)
    for header in [folder / "loops.h", *folder.glob("kernels/*.h")]:
        _suffix_symbols(header)
    if suffix:
        texts = (path.read_text() for path in (folder / "runtime.h", *folder.glob("runtime/*.h")))
        names = set(_DECLARED.findall("".join(texts))) - {"ow_graph", "ow_copy"}
        with (folder / "names.h").open("a") as file:
            file.writelines(f"#define {name} {name}{suffix}\n" for name in sorted(names))


def _output(name: str, value: Value, promised: SignatureEntry | None) -> SignatureEntry:
    """The original's entry, unless that lacks the type or the rank that the code relies on."""
    if value.shape is None or value.dtype not in _TYPE_NAMES:
        raise ModelError(f"{VERDICT} Output '{name}' has no known rank or type.")
    type = _TYPE_NAMES[value.dtype]
    if promised and promised.dims is not None and len(promised.dims) == len(value.shape):
        return replace(promised, type=type)
    shape: list[int | str | None] = [dim if isinstance(dim, int) else None for dim in value.shape]
    dims = [size if isinstance(size, int) else -1 for size in shape]
    return SignatureEntry(name=name, type=type, dims=dims, shape=shape)


def _copy_into(folder: Path, packaged: Path) -> str:
    relative = packaged.resolve().relative_to(PACKAGED.resolve())
    (folder / relative).parent.mkdir(exist_ok=True)
    shutil.copyfile(packaged, folder / relative)
    return relative.as_posix()


def _suffix_symbols(header: Path) -> None:
    """Give what the header declares a name of its own in each variant, as `runtime.h` explains."""
    text = header.read_text()
    if names := dict.fromkeys(_DECLARED.findall(text)):
        renames = "".join(f"#define {name} OW_SUFFIXED({name}, OW_VARIANT)\n" for name in names)
        header.write_text(f"#ifdef OW_VARIANT\n{renames}#endif\n#line 1\n{text}")


def _weights_source(weights: Path, platform: Platform, symbol: str) -> str:
    with weights.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    # The linker keeps the large section from coming between the code and its other data, which
    # have to be within 2 GB of each other.
    section = ".lrodata" if platform.machine == "x86_64" else ".rodata"
    before, after = {
        "linux": (
            [f'.section {section}, "a"', f".hidden {symbol}"],
            ['.section .note.GNU-stack, "", %progbits'],
        ),
        "windows": (['.section .rdata, "dr"'], []),
        "macos": ([".section __TEXT,__ow_weights", f".private_extern _{symbol}"], []),
        "wasi": (
            [f'.section .rodata.{symbol}, "", @', f".hidden {symbol}", f".type {symbol}, @object"],
            [f".size {symbol}, {weights.stat().st_size + _SLACK}"],
        ),
    }[platform.system]
    symbol = "_" * (platform.system == "macos") + symbol
    data = [".p2align 6", f".globl {symbol}", f"{symbol}:", f'.incbin "{weights.name}"']
    lines = [f"/* For compilers that cache by source text: {digest} */", *before, *data]
    return "".join(f"{line}\n" for line in (*lines, f".zero {_SLACK}", *after))
