"""Damaged target files, and random conditions in sound ones."""

import json
from functools import partial

import onnxwright
from fuzzing.bytewise import garbled, reworded
from onnxwright._targets.subject import PROPERTIES

_FILE = """format = 1
extends = "base.toml"
description = "Our camera"
opsets = [11, 15]
ir_version = 8
functions = false
runtime = "onnxruntime"
types = ["float32", "int32", "int64", "bool"]

[operators]
"*" = true
Einsum = false
Relu = { types = ["float32"], listed_types = ["float32"] }
Add = [{ opsets = [11, 11], types = ["float32"] }, { opsets = [12, 15], types = { T = ["int64"] } }]

[conditions.dilations]
operators = ["AveragePool", "MaxPool"]
when = "any(step > 1 for step in attr.dilations)"
effect = "miscomputed"
message = "The camera ignores dilations."
"""
_VALUES = ["true", "false", "[]", "{}", "[[1]]", "[{}]", "{a = 1}", '""', '"*"', '"::*"', "nan"]
_VALUES += ["-1", "0", "1.5", "9" * 5000, "0x" + "f" * 5000, "2020-01-01", '"\\u0000"', '"a.b"']
_VALUES += ['"target.toml"', '"."', '"base.toml/x"', '"' + "n" * 300 + '"', '"opencv-4"', "[", "a."]
_LEAVES = ["attr", "given", "inputs", "outputs", "opset", "op", "true", "inputs[0]", "inputs[1]"]
_LEAVES += ["outputs[0]", "inputs[0].shape", "inputs[0].shape[0]", "inputs[1].values", "a", "b"]
_LEAVES += ["0", "1", "-1", "2.5", "1e999", "9" * 400, "None", "...", "1j", "b'a'", "[]", "'a'"]
_LEAVES += ["'(a*)*b'", "'(.|.)*$x'", "'" + "a" * 40 + "'", "'('", "'a{9999999999}'", "'[[a]'"]
_LEAVES += ["'(a{999}){999}'", "attr.axes", "attr.value", "attr.to", "attr.body", "attr.pads"]
_FORMS = [f"{{}} {how} {{}}" for how in "+ - * // % == != < >= in and or".split()]
_FORMS += [f"({{}}).{name}" for name in (*PROPERTIES, "inputs")]
_FORMS += [f"{name}({{}})" for name in "any all len min max sum abs zip enumerate known".split()]
_FORMS += [f"{name}({{}}, {{}})" for name in "min sum zip matches matches findall".split()]
_FORMS += ["not {}", "-{}", "({})[{}]", "({})[{}:{}:{}]", "[{}, {}]", "{} if {} else {}"]
_FORMS += ["({} for a in {})", "({} for a, b in {} if {})", "all({} for a in {})", "max()"]


def _condition(random, depth):
    if depth == 0 or random.random() < 0.2:
        return random.choice(_LEAVES)
    form = random.choice(_FORMS)
    return form.format(*(f"({_condition(random, depth - 1)})" for _ in range(form.count("{}"))))


def _readers(data, original, folder):
    (path := folder / "target.toml").write_bytes(data)
    return [partial(onnxwright.targets, path), partial(onnxwright.check, original, target=path)]


def target(original, folder, random):
    parent = random.choice(["opsets = [9, 20]"] * 9 + ['extends = "target.toml"'])
    (folder / "base.toml").write_text(f"format = 1\n{parent}\n")
    data = reworded(_FILE, _VALUES, random).encode()
    return _readers(garbled(data, random) if random.random() < 0.2 else data, original, folder)


def condition(original, folder, random):
    when = _condition(random, random.randint(1, 3))
    when = f"any({when} for a, b in {random.choice(['enumerate(inputs)', '[[inputs, 2]]'])})"
    head = 'format = 1\nopsets = [1, 99]\n[conditions.c]\noperators = ["*"]\nmessage = "m"\n'
    data = f'{head}effect = "warning"\nwhen = {json.dumps(when)}\n'
    return _readers(data.encode(), original, folder)[1:]
