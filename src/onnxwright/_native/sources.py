"""Write all that a library is built from into one folder."""

from __future__ import annotations

import hashlib
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnxwright._dims import Condition
from onnxwright._errors import ModelError
from onnxwright._ir import Model, Value
from onnxwright._native.caches import cache_pairs
from onnxwright._native.codegen.code import MOST_AXES
from onnxwright._native.cpu import Cpu
from onnxwright._native.generator import generate
from onnxwright._native.interface import interface_source, model_header
from onnxwright._native.profile import calls_text
from onnxwright._native.record import ELEMENTS, Record
from onnxwright._native.refusals import VERDICT
from onnxwright._native.selection import select_kernels
from onnxwright._native.toolchain import Unit
from onnxwright._results import Signature, SignatureEntry
from onnxwright._version import __version__

_PACKAGED = Path(__file__).with_name("c")
_DECLARED = re.compile(
    r"^(?!static|typedef|struct \w+;|OW_INLINE)\w[\w *]*?\b(ow_\w+)(?:\([^{;]*\)|\[[^;=]*\])?;",
    re.MULTILINE,
)
"""A declaration of a function or a constant that another file defines."""
_MOST_OPTIMIZED_BYTES = 1 << 20
"""Of `graph.c`, which only makes calls. Optimizing a longer one takes most of the build's time."""
_TYPE_NAMES = {element.onnx_number: name for name, element in ELEMENTS.items()}


@dataclass(frozen=True)
class Recipe:
    """What is settled before a model is lowered."""

    cpus: Sequence[Cpu]
    """Best first. Kernels are chosen for the first, and are right on all."""
    machine: str
    tag: str
    signature: Signature
    conditions: Sequence[Condition]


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
    plan = select_kernels(model, recipe.cpus[0], recipe.conditions, caches)
    kernels = generate(plan, folder)
    (folder / "plan.txt").write_text(str(plan))
    promised = {entry.name: entry for entry in recipe.signature.outputs}
    outputs = [_output(n, value, promised.get(n)) for n, value in zip(names, model.graph.outputs)]
    signature = replace(recipe.signature, outputs=outputs)
    require_passable(signature)
    record = Record(
        onnxwright=__version__,
        machine=recipe.machine,
        cpu=",".join(cpu.name for cpu in recipe.cpus),
        tag=recipe.tag,
        signature=signature,
    )
    (folder / "interface.c").write_text(interface_source(record, calls_text(plan)))
    (folder / "model.h").write_text(model_header(recipe.tag))
    (folder / "weights.s").write_text(_weights_source(folder / "weights.bin", recipe.machine))
    for header in _PACKAGED.rglob("*.h"):
        _copy_into(folder, header)
    for header in [folder / "loops.h", *folder.glob("kernels/*.h")]:
        _suffix_symbols(header)
    runtime = sorted(_PACKAGED.glob("runtime/*.c"))
    units = [Unit(_copy_into(folder, path), ("-O2",), fixed=True) for path in runtime]
    fixed = [_copy_into(folder, path) for path in sorted(set(kernels))]
    loops = sorted(path.name for path in folder.glob("loops*.c"))
    effort = "-O0" if (folder / "graph.c").stat().st_size > _MOST_OPTIMIZED_BYTES else "-O1"
    for cpu in recipe.cpus:
        tuned = (*cpu.flags, f"-DOW_VARIANT={cpu.name}")
        units += [Unit(source, ("-O3", *tuned), fixed=True) for source in fixed]
        units += [Unit(source, ("-O3", *tuned)) for source in loops]
        units.append(Unit("graph.c", (effort, *tuned)))
    return [*units, Unit("interface.c", ("-O1",)), Unit("weights.s", ())], signature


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
    relative = packaged.resolve().relative_to(_PACKAGED.resolve())
    (folder / relative).parent.mkdir(exist_ok=True)
    shutil.copyfile(packaged, folder / relative)
    return str(relative)


def _suffix_symbols(header: Path) -> None:
    """Give what the header declares a name of its own in each variant, as `runtime.h` explains."""
    text = header.read_text()
    if names := dict.fromkeys(_DECLARED.findall(text)):
        renames = "".join(f"#define {name} OW_SUFFIXED({name}, OW_VARIANT)\n" for name in names)
        header.write_text(f"#ifdef OW_VARIANT\n{renames}#endif\n#line 1\n{text}")


def _weights_source(weights: Path, machine: str) -> str:
    with weights.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    # The linker keeps the large section from coming between the code and its other data, which
    # have to be within 2 GB of each other.
    section = ".lrodata" if machine == "x86_64" else ".rodata"
    return f"""\
/* For compilers that cache by source text: {digest} */
    .section {section}, "a"
    .balign 64
    .globl ow_weights
    .hidden ow_weights
ow_weights:
    .incbin "{weights.name}"
    .zero 4096
    .section .note.GNU-stack, "", %progbits
"""
