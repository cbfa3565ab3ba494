"""Write the onnxruntime-1.N targets from the kernel registries of the releases themselves.

Install each release into a folder of its own, and name the folders:

    pip install --no-deps --target wheels/1.20 onnxruntime==1.20.1
    python benchmarks/onnxruntime_targets.py wheels/*

A release before 1.19 needs numpy 1 in its folder too. Each file extends the release before it.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import onnx
from onnx import defs, helper

PROFILES = Path(__file__).parent.parent / "src" / "onnxwright" / "_targets" / "profiles"
ML = "ai.onnx.ml"
OPEN_END = 99

# What no registry tells, found by running small models on each release.
MORE = {
    "1.16": """
[quantization]
fuses_blocks = false

[conditions.wide-blocks]
operators = ["com.microsoft::MatMulNBits"]
when = "attr.bits == 8"
message = "onnxruntime multiplies blocks of 8 bits from release 1.22 on."
""",
    "1.18": """
[conditions.query-lengths]
operators = ["com.microsoft::GroupQueryAttention"]
when = "inputs[16].present"
message = "onnxruntime takes query_seqlens from release 1.32 on."
""",
    "1.20": """
[conditions.gathered-bytes]
operators = ["com.microsoft::GatherBlockQuantized"]
when = "inputs[0].type == 'uint8'"
message = "onnxruntime gathers blocks from uint8 from release 1.22 on."

[conditions.gathered-bits]
operators = ["com.microsoft::GatherBlockQuantized"]
when = "attr.bits == 8"
message = "onnxruntime gathers blocks of 8 bits from release 1.23 on."
""",
    "1.22": """
[conditions]
wide-blocks = false
gathered-bytes = false
""",
    "1.23": """
[conditions]
gathered-bits = false
""",
    "1.25": """
[quantization]
fuses_blocks = true
""",
    "1.32": """
[conditions]
query-lengths = false
""",
}

# Runs beside the measured release, where onnx may not be importable.
PROBE = """
import json, pathlib, sys
import onnxruntime as ort
from onnxruntime.capi._pybind_state import get_all_opkernel_def

def loads(path):
    try:
        return bool(ort.InferenceSession(str(path), providers=["CPUExecutionProvider"]))
    except Exception:
        return False

ort.set_default_logger_severity(4)
print(json.dumps({
    "version": ort.__version__,
    "loads": [path.stem for path in pathlib.Path(sys.argv[1]).iterdir() if loads(path)],
    "kernels": [
        [k.domain, k.op_name, k.version_range, k.type_constraints]
        for k in get_all_opkernel_def() if k.provider == "CPUExecutionProvider"
    ],
}))
"""


def write_probes(folder):
    """Models that differ only in an opset or in their IR version."""
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Abs", ["x"], ["y"])], "probe", [x], [y])
    for number in range(1, 40):
        cases = {
            "opset": (7, {"": number}),
            "ir": (number, {"": 13}),
            "ml": (7, {"": 13, ML: number}),
        }
        for limit, (ir_version, opsets) in cases.items():
            imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
            model = helper.make_model(graph, ir_version=ir_version, opset_imports=imports)
            onnx.save(model, folder / f"{limit}-{number}.onnx")


def measure(release, probes):
    environment = os.environ | {"PYTHONPATH": str(release), "ORT_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-c", PROBE, str(probes)]
    facts = json.loads(subprocess.check_output(command, env=environment))
    for limit in ("opset", "ir", "ml"):
        loaded = (name.split("-") for name in facts["loads"])
        facts[limit] = max(int(number) for kind, number in loaded if kind == limit)
    return facts


def type_name(spelled):
    kind, _, inner = spelled.partition("(")
    return inner[:-1] if kind == "tensor" else kind.replace("seq", "sequence")


def form_in(opset, op, domain, kernels):
    """The TOML keys that limit the operator in this opset, or None if it is missing there."""
    try:
        schema = defs.get_schema(op, opset, domain)
    except defs.SchemaError:
        return [] if any(first <= opset <= last for (first, last), _ in kernels) else None
    since = schema.since_version
    matching = [t for (first, last), t in kernels if first == since or first < since <= last < 1000]
    # onnxruntime expands an operator's function body where it has no kernel.
    if op == "Constant" or (not matching and has_body(schema, opset)):
        return []
    if not matching:
        return None
    limits = {}
    for constraint in schema.type_constraints:
        name = constraint.type_param_str
        if all(name in types for types in matching):
            found = {type_name(each) for types in matching for each in types[name]}
            found |= {"float16"} if "float" in found else set()  # It casts around the kernel.
            allowed = set(map(type_name, constraint.allowed_type_strs))
            if allowed - found:
                limits[name] = json.dumps(sorted(found & allowed))
    if has_body(schema, opset):
        main = limits.get(schema.inputs[0].type_str) if schema.inputs else None
        return [f"listed_types = {main}"] if main else []
    table = ", ".join(f"{name} = {types}" for name, types in limits.items())
    return [f"types = {{ {table} }}"] if limits else []


def has_body(schema, opset):
    versions = (*schema.function_opset_versions, *schema.context_dependent_function_opset_versions)
    return any(version <= opset for version in versions)


def operator_entry(op, domain, kernels, opsets):
    forms = []
    for keys, group in itertools.groupby(opsets, lambda opset: form_in(opset, op, domain, kernels)):
        span = list(group)
        # An open end keeps the entry the same from release to release.
        last = OPEN_END if span[-1] == opsets[-1] and not domain else span[-1]
        if keys is not None:
            whole = span[0] == opsets[0] and last == OPEN_END
            forms.append(keys if whole else [f"opsets = [{span[0]}, {last}]", *keys])
    tables = [f"{{ {', '.join(keys)} }}" if keys else "true" for keys in forms]
    if len(tables) > 1:
        return "[\n" + "".join(f"  {table},\n" for table in tables) + "]"
    return tables[0] if tables else None


def operator_table(facts):
    kernels = defaultdict(list)
    for schema in defs.get_all_schemas():
        if schema.domain in ("", ML):
            kernels[schema.domain, schema.name] = []
    for domain, op, versions, types in facts["kernels"]:
        kernels[domain, op].append((versions, types))
    opsets = {"": range(7, facts["opset"] + 1), ML: range(1, facts["ml"] + 1)}
    table = {}
    for (domain, op), found in sorted(kernels.items()):
        entry = operator_entry(op, domain, found, opsets[domain]) if domain in opsets else "true"
        if entry:
            table[f'"{domain}::{op}"' if domain else op] = entry
    return table


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("releases", nargs="+", type=Path, help="Folders that hold onnxruntime.")
    parser.add_argument("--output", type=Path, default=PROFILES)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as probes:
        write_probes(Path(probes))
        releases = [measure(release, probes) for release in arguments.releases]
    parent, inherited = None, {}
    for facts in sorted(releases, key=lambda facts: int(facts["version"].split(".")[1])):
        series, table = facts["version"].rpartition(".")[0], operator_table(facts)
        lines = [
            "# Written by benchmarks/onnxruntime_targets.py.",
            "format = 1",
            *([f'extends = "{parent}"'] if parent else []),
            f'description = "ONNX Runtime {series} on the CPU"',
            f'source = "Measured on release {facts["version"]}, by its kernel registry."',
            f"opsets = [7, {facts['opset']}]",
            f"ir_version = {facts['ir']}",
            "",
            "[operators]",
            *(f"{kind} = {entry}" for kind, entry in table.items() if inherited.get(kind) != entry),
            *(f"{kind} = false" for kind in inherited if kind not in table),
        ]
        parent, inherited = f"onnxruntime-{series}", table
        (arguments.output / f"{parent}.toml").write_text("\n".join([*lines, MORE.get(series, "")]))
        print(f"{parent}: opset {facts['opset']}, IR {facts['ir']}, {len(table)} operators")


if __name__ == "__main__":
    main()
