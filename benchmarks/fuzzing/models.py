"""Damaged model files, and odd dimensions for sound ones."""

import copy
import warnings
from functools import partial
from importlib import import_module

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from random_graphs import computation, movement
from random_graphs.generator import Generator

import onnxwright
from fuzzing import protos
from fuzzing.bytewise import garbled, reworded
from onnxwright._cli.options import resizing

__all__ = ["computation", "movement"]  # They register the generator's patterns.

_WORDS = [*map(str, protos.INTEGERS), "9" * 30, "1e999", "nan", "-", "@a", "?", '"', '""', '"\\']
_WORDS += [*"()[]{}<>,:=#", "=>", "seq(", "optional(", "map(int64, ", "sparse_tensor(", "string"]
_TARGETS = ["tensorrt-8.6", "tensorrt-10.1", "opencv-4", "openvino", "onnxruntime-1.16"]
_SIZES = [*map(str, protos.INTEGERS), *protos.TEXTS, "9" * 5000, "1.5", "²", "٣", "1_0", "+1", "if"]
_SIZES += ["2", "3", "4", "N", "M", "batch", "unknown_0", "None", "x_dim0", "min", "N//0", "2**99"]


def random_graphs(count):
    return [Generator(seed).build() for seed in range(count)]


def operator_tests():
    """onnx's own, each as it is and with constants for all inputs, and for all but the first."""
    with warnings.catch_warnings(action="ignore"):
        cases = import_module("onnx.backend.test.case.node").collect_testcases(None)
    for case in cases:
        if len(case.model.graph.node) > 30 or case.model.ByteSize() > 1 << 14:
            continue
        yield case.model
        arrays = case.data_sets[0][0]
        if all(isinstance(each, np.ndarray | np.generic) and each.size < 4000 for each in arrays):
            for kept in (0, 1):
                model = copy.copy(case.model)
                for value, array in list(zip(model.graph.input, arrays))[kept:]:
                    tensor = numpy_helper.from_array(np.asarray(array), value.name)
                    model.graph.initializer.append(tensor)
                del model.graph.input[kept:]
                model.ir_version = max(model.ir_version, 4)
                yield model


def _conversion(random):
    targets = [{"target": name} for name in _TARGETS]
    return random.choice([{"opset": 11}, {"opset": 21}, {"fp16": True}, *targets])


def _readers(path, random):
    output = path.with_name("out.onnx")
    convert = _conversion(random) if random.random() < 0.25 else {}
    return [
        partial(onnxwright.check, path, target=convert.get("target")),
        partial(random.choice([onnxwright.shapes, onnxwright.repair]), path, output),
        partial(onnxwright.optimize, path, output, verify=False, **convert),
        partial(onnxwright.signature, path),
    ]


def _saved(data, path):
    path.write_bytes(data)
    return path


def _with_weight(original, random):
    """The reader leaves a tensor on disk only if it is large."""
    model, numbers = copy.copy(original), np.arange(300, dtype=np.float32)
    weight = numpy_helper.from_array(numbers, "weight")
    if random.random() < 0.3:
        weight = onnx.helper.make_tensor("weight", TensorProto.FLOAT, [300], numbers.tolist())
    model.graph.initializer.append(weight)
    model.graph.node.add(op_type="Neg", input=["weight"], output=["negated"])
    model.graph.output.add(name="negated")
    return model


def structure(original, folder, random):
    model = _with_weight(original, random) if random.random() < 0.1 else original
    data = protos.damaged(model, random).SerializeToString()
    return _readers(_saved(data, folder / "model.onnx"), random)


def conversion(original, folder, random):
    """Damage that often passes the checks, and so reaches the rules and the lowerings."""
    path = _saved(protos.unusual(original, random).SerializeToString(), folder / "model.onnx")
    return [partial(onnxwright.optimize, path, verify=False, **_conversion(random))]


def wire(original, folder, random):
    model = _with_weight(original, random) if random.random() < 0.4 else original
    data = garbled(model.SerializeToString(), random)
    return _readers(_saved(data, folder / "model.onnx"), random)


def text(original, folder, random):
    written = onnx.printer.to_text(original)
    data = reworded(written, _WORDS, random).encode()
    data = garbled(written.encode(), random) if random.random() < 0.2 else data
    return _readers(_saved(data, folder / "model.onnxtxt"), random)


def external(original, folder, random):
    model, data = _with_weight(original, random), b""
    stored = [each for each in protos.messages(model) if isinstance(each, TensorProto)]
    stored = [tensor for tensor in stored if tensor.raw_data]
    for tensor in stored:
        onnx.external_data_helper.set_external_data(tensor, "data", len(data), len(tensor.raw_data))
        data += tensor.raw_data
        tensor.ClearField("raw_data")
    (folder / "inner").mkdir(exist_ok=True)
    if not (folder / "loop").is_symlink():
        (folder / "loop").symlink_to("loop")
    places = [".", "inner", "inner/../data", "loop", "data/x", "model.onnx", "n" * 300, "./data"]
    for tensor in random.sample(stored, min(len(stored), random.choice([1, 1, 2]))):
        entry = random.choice(tensor.external_data)
        match random.randrange(6):
            case 0:
                tensor.external_data.remove(entry)
            case 1:
                protos.any_field(tensor, random)
            case 2:
                data = garbled(data, random)
            case _:
                entry.value = random.choice(places + _SIZES if entry.key == "location" else _SIZES)
    _saved(data, folder / "data")
    written = model.SerializeToString()
    if random.random() < 0.1:
        written = written.replace(random.choice([b"data", b"offset"]), b"d\xffta"[:4], 1)
    return _readers(_saved(written, folder / "model.onnx"), random)


def dimensions(original, folder, random):
    """Odd names for dimensions, and odd values of `--dim` and `--input-shape`."""
    model = copy.copy(original)
    slots = [each for each in protos.messages(model) if hasattr(each, "dim_param")]
    for slot in random.sample(slots, min(len(slots), random.randrange(4))):
        slot.dim_param = random.choice(_SIZES)
    names = [slot.dim_param for slot in slots if slot.dim_param] or ["N"]
    dims = [f"{random.choice(names)}={random.choice(_SIZES)}" for _ in range(random.randrange(3))]
    shapes = []
    for value in model.graph.input if random.random() < 0.5 else ():
        sizes = [dim.dim_param or str(dim.dim_value) for dim in value.type.tensor_type.shape.dim]
        at = random.randrange(len(sizes) or 1)
        sizes[at : at + 1] = [random.choice(_SIZES)]
        shapes += [f"{value.name}:{','.join(sizes)}"] * random.randrange(2)
    if dims and random.random() < 0.1:
        dims[0] = garbled(dims[0].encode(), random).decode(errors="surrogateescape")
    path = _saved(model.SerializeToString(), folder / "model.onnx")
    return [lambda read=read: read(**resizing(shapes, dims)) for read in _readers(path, random)[:3]]
