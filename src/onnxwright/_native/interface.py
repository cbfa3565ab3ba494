"""The generated files that tell the runtime, and a C client, about one model."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from onnxwright._errors import UsageError
from onnxwright._native.caches import cache_pairs
from onnxwright._native.cpu import cpus_of
from onnxwright._native.literals import c_string
from onnxwright._native.platforms import Kind
from onnxwright._native.record import ELEMENTS, Record, signature_text
from onnxwright._native.sections import SECTIONS
from onnxwright._results import SignatureEntry

_TAGGED = (
    *("run_main_graph", "omQueryEntryPoints", "omInputSignature", "omOutputSignature"),
    *("omCompilationInfo", "onnxwrightCpu", "onnxwrightSetThreads", "onnxwrightStreamCreate"),
)


def choose_tag(given: str | None, library: Path) -> str:
    """As in onnx-mlir, a tag is in lower case, and `NONE` asks for none."""
    if given and not (isinstance(given, str) and re.fullmatch(r"[\w.-]+", given, re.ASCII)):
        raise UsageError(f"A tag is made of letters, digits and the signs _ . -, unlike {given!r}.")
    tag = re.sub(r"[^a-z0-9_.-]", "_", (given or library.stem).lower())
    return "" if tag == "none" else tag


def c_suffix(tag: str) -> str:
    return "_" + re.sub(r"[.-]", "_", tag)


def model_header(tag: str) -> str:
    declarations = f"\nONNXWRIGHT_DECLARE_MODEL({c_suffix(tag)});\n" if tag else ""
    return f'/* The functions of this model. */\n#include "onnxwright.h"\n{declarations}'


def interface_source(record: Record, calls: str, variants: Mapping[str, str]) -> str:
    """`variants` has the suffix of the functions for each instruction set that was built."""
    pairs = cache_pairs(record.signature)
    inputs, outputs = record.signature.inputs, record.signature.outputs
    entry_points = ", ".join(map(c_string, record.entry_points))
    return f"""\
#include "runtime/interface.h"

{_record(record)}

{_variants(record, variants)}

const ow_interface ow_model = {{
    .variants = variants,
    .input_count = {len(inputs)},
    .output_count = {len(outputs)},
    .entry_point_count = {len(record.entry_points)},
    .inputs = {_ports(inputs, pairs)},
    .outputs = {_ports(outputs, {output: index for index, output in pairs.items()})},
    .entry_points = (const char *const[]){{{entry_points}, NULL}},
    .input_signature = {c_string(signature_text(inputs))},
    .output_signature = {c_string(signature_text(outputs))},
    .record = record,
    .calls = {c_string(calls)},
}};

{_tagged(record)}
"""


def _record(record: Record) -> str:
    text, section = c_string(record.to_text()), SECTIONS[record.system]
    if record.system != "wasi":
        return f'__attribute__((section("{section}"), used))\nstatic const char record[] = {text};'
    # There a section that can be found is not in the program's memory.
    custom = f'.section .custom_section.{section},"",@\n.ascii {text}\n.text'
    return f"__asm__({c_string(custom)});\nstatic const char record[] = {text};"


def _variants(record: Record, variants: Mapping[str, str]) -> str:
    declarations, rows = [], []
    for cpu in cpus_of(record.machine):
        features = " | ".join(f"OW_HAS_{feature.upper()}" for feature in cpu.features)
        fields = [c_string(cpu.name), c_string(cpu.title), features or "0"]
        for function in ("ow_graph", "ow_copy"):
            fields.append(f"{function}_{variants[cpu.name]}" if cpu.name in variants else "NULL")
            if cpu.name in variants:
                declarations.append(f"__typeof__({function}) {fields[-1]};\n")
        rows.append(f"    {{{', '.join(fields)}}},\n")
    table = f"static const ow_variant variants[] = {{\n{''.join(rows)}    {{0}},\n}};"
    return "".join(declarations) + table


def _ports(entries: list[SignatureEntry], partners: dict[int, int]) -> str:
    rows = []
    for index, entry in enumerate(entries):
        dims, number = entry.dims or [], ELEMENTS[entry.type].onnx_number
        sizes = f"(const int64_t[]){{{', '.join(map(str, dims))}}}" if dims else "NULL"
        fields = (
            f"{c_string(entry.name)}, {number}, {len(dims)}, {sizes}, {partners.get(index, -1)}"
        )
        rows.append(f"        {{{fields}}},\n")
    return f"(const ow_port[]){{\n{''.join(rows)}    }}" if rows else "NULL"


def _tagged(record: Record) -> str:
    tag, suffix = record.tag, c_suffix(record.tag)
    if not tag or record.kind is Kind.MODULE:
        return ""
    lines = [f"OW_DEFINE_MODEL({suffix})"]
    # A loader asks for the tag itself, which C cannot spell.
    if suffix != f"_{tag}" and (record.system, record.kind) == ("linux", Kind.SHARED):
        for name in _TAGGED:
            alias = f'.globl "{name}_{tag}"\n.set "{name}_{tag}", {name}{suffix}'
            lines.append(f"__asm__({c_string(alias)});")
    return "\n".join(lines)
