"""Write a plan as C, and its weights as the file that is linked with it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from onnxwright._native.codegen.plan import Block, Call, Plan, Step
from onnxwright._native.codegen.slots import assign_slots
from onnxwright._native.literals import c_string

_KERNELS = Path(__file__).parent / "c" / "kernels"
_LINES_PER_FUNCTION = 200
"""Compilers take more than linear time in the length of a function."""

_PARAMETERS = "ow_run *run, void **b, int64_t *d"


def generate(plan: Plan, folder: Path, is_big_endian: bool) -> list[Path]:
    """Return the sources of the kernels that it calls."""
    with (folder / "weights.bin").open("wb") as file:
        offsets = plan.weights.write(file, ">" if is_big_endian else "<")
    (folder / "graph.c").write_text(_graph_source(plan, offsets))
    (folder / "loops.h").write_text(plan.loops.header())
    for index, source in enumerate(plan.loops.sources()):
        (folder / f"loops{index}.c").write_text(source)
    return _sources(plan.kernel_files)


def _graph_source(plan: Plan, offsets: Mapping[str, int]) -> str:
    headers = [f"kernels/{name}.h" for name in ("scalar", *plan.kernel_files) if name != "copy"]
    slots = [f"slot_{buffer} = OW_FIRST_SLOT + {at}," for buffer, at in assign_slots(plan).items()]
    texts = [f"{c_string(text)}," for text in plan.texts]
    parts: list[list[str]] = []
    main = _statements(plan.steps, parts, itertools.count())
    return "\n".join(
        [
            *(f'#include "{name}"' for name in [*headers, "loops.h"]),
            "",
            *(f"#define {name} (ow_weights + {offset})" for name, offset in offsets.items()),
            f"\nenum {{\n    slot_frame = OW_FIRST_SLOT,\n{_indented(slots)}}};",
            f"\nstatic const char *const texts[] = {{\n{_indented(texts)}    0,\n}};",
            *(
                f"\n__attribute__((noinline)) static void part_{index}({_PARAMETERS}) {{\n"
                f"{_indented(part)}}}"
                for index, part in enumerate(parts)
            ),
            "\nvoid ow_graph(ow_run *run) {",
            f"    const int64_t words = {plan.integers + len(plan.buffer_bytes)};",
            "    int64_t *d = ow_take(run, slot_frame, 8, 1, &words);",
            f"    __builtin_memset(d, 0, {plan.integers} * sizeof *d);",
            f"    void **b = (void **)(d + {plan.integers});",
            _indented(main) + "}\n",
        ]
    )


def _statements(steps: Sequence[Step], parts: list[list[str]], numbers: Iterator[int]) -> list[str]:
    """Long runs of them become functions, whose lines are added to `parts`."""
    calls: list[str] = []
    rest: list[str] = []
    for step in steps:
        is_else = isinstance(step, Block) and step.head == "else"
        if len(rest) >= _LINES_PER_FUNCTION and not is_else:
            calls.append(f"part_{len(parts)}(run, b, d);")
            parts.append(rest)
            rest = []
        if isinstance(step, Block):
            inner = _statements(step.steps, parts, numbers)
            rest += [f"{step.head} {{", *(f"    {line}" for line in inner), "}"]
        elif isinstance(step, Call):
            call = f"{step.function}({', '.join(step.arguments)})"
            rest.append(f"{call}, ow_tick(run, {next(numbers)});")
        else:
            rest.append(step.text)
    return calls + rest


def _indented(lines: Iterable[str]) -> str:
    return "".join(f"    {line}\n" for line in lines)


def _sources(names: Iterable[str]) -> list[Path]:
    """The kernels' files, and those of the kernels whose headers they include."""
    found = [_KERNELS / f"{name}.c" for name in names]
    for path in found:
        for name in re.findall(r'#include "kernels/(\w+)\.h"', path.read_text()):
            if (other := _KERNELS / f"{name}.c").exists() and other not in found:
                found.append(other)
    return found
