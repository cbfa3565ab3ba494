"""Write small models as text, and run them on onnxruntime without any of onnxwright's code."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def graph(text, opset=18, ir_version=9, domains=(), functions="", **weights):
    """A model from `(inputs) => (outputs) {nodes}`.

    Each keyword is an initializer: an array, a float, an int or a list of ints, or a tuple that
    gives the shape of random floats between 0.5 and 1.5.
    """
    imports = ", ".join([f'"" : {opset}', *(f'"{domain}" : 1' for domain in domains)])
    header = f"<ir_version: {ir_version}, opset_import: [{imports}]>"
    model = onnx.parser.parse_model(f"{header} main {text} {functions}")
    random = np.random.default_rng(0)
    for name, given in weights.items():
        if isinstance(given, tuple):
            given = random.uniform(0.5, 1.5, given).astype(np.float32)
        array = np.asarray(given, np.float32 if type(given) is float else None)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def feeds(model, sizes, seed=0):
    """Random inputs. `sizes` maps dimension names to sizes, and is cycled if it is a list."""
    random, weights = np.random.default_rng(seed), {each.name for each in model.graph.initializer}
    named, result = dict(sizes) if isinstance(sizes, dict) else {}, {}
    for value in model.graph.input:
        if value.name in weights:
            continue
        tensor, shape = value.type.tensor_type, []
        for dim in tensor.shape.dim:
            if not dim.HasField("dim_value") and dim.dim_param not in named:
                named[dim.dim_param] = sizes[len(named) % len(sizes)]
            shape.append(dim.dim_value if dim.HasField("dim_value") else named[dim.dim_param])
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if dtype.kind == "b":
            array = (random.random(shape) < 0.5) if shape else seed % 2
        else:
            array = (
                random.uniform(-3, 3, shape) if dtype.kind == "f" else random.integers(0, 3, shape)
            )
        result[value.name] = np.asarray(array, dtype)
    return result


def session(model):
    """`model` is a proto or a path."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(model, inputs):
    return session(model).run(None, inputs)


def operators(model):
    """The operators but Constant, in order, with those of subgraphs behind their node."""

    def walk(nodes):
        for node in nodes:
            yield node.op_type
            for attribute in node.attribute:
                yield from walk(attribute.g.node)

    return [op for op in walk(model.graph.node) if op != "Constant"]
