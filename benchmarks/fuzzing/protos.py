"""Damage that leaves a model well-formed protobuf, and so reaches the code behind the parser."""

import copy

import numpy as np
from onnx import AttributeProto, TensorProto, defs, helper, numpy_helper

INTEGERS = [0, 0, 1, 1, -1, -1, 2, -2, 3, 4, 5, 7, 9, 16, 65, 1000, 10**5, 10**9, 2**31, 2**40]
INTEGERS += [2**62, 2**63 - 1, -(2**63), -(2**31)]
FLOATS = [0.0, -0.0, -1.0, 0.5, 2.0, 1e-40, 1e9, 3e38, float("inf"), -float("inf"), float("nan")]
TEXTS = ["", " ", "?", "{}", "{0!r:>9}", "%s", "a\nb", "\0", "é名", "x" * 5000, "N", "N + 1", "-1"]
TEXTS += ["ai.onnx", "ai.onnx.ml", "com.microsoft", "<return>", "SAME_UPPER", "...", ",->", "a::b"]
_OPERATORS = sorted({(schema.name, schema.domain) for schema in defs.get_all_schemas()})


def messages(message):
    yield message
    for field, content in message.ListFields():
        if field.message_type is not None:
            for inner in [content] if hasattr(content, "ListFields") else content:
                yield from messages(inner)


def _pick(model, kind, random):
    found = [each for each in messages(model) if type(each).__name__ == kind]
    return random.choice(found) if found else None


def _names(model):
    nodes = [each for each in messages(model) if hasattr(each, "op_type")]
    return [name for node in nodes for name in (*node.input, *node.output)] or [""]


def _scalar(field, model, random):
    if field.enum_type is not None:
        return random.choice(field.enum_type.values).number
    if field.type in (field.TYPE_STRING, field.TYPE_BYTES):
        text = random.choice(random.choice([TEXTS, _names(model)]))
        return text if field.type == field.TYPE_STRING else random.choice([text.encode(), b"\xff"])
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return random.choice(FLOATS)
    if field.type == field.TYPE_INT32:
        return random.choice([*range(-1, 30), 2**31 - 1])
    number = random.choice(INTEGERS)
    return abs(number) if field.type == field.TYPE_UINT64 else number


def any_field(model, random):
    message = random.choice(list(messages(model)))
    present = [field for field, _ in message.ListFields()]
    field = random.choice(
        present if present and random.random() < 0.7 else message.DESCRIPTOR.fields
    )
    content = getattr(message, field.name)
    if random.random() < 0.15:
        message.ClearField(field.name)
    elif hasattr(content, "ListFields"):
        content.SetInParent()
    elif not hasattr(content, "append"):
        setattr(message, field.name, _scalar(field, model, random))
    elif content and random.random() < 0.5:
        at = random.randrange(len(content))
        content.pop(at) if random.random() < 0.5 else content.append(copy.copy(content[at]))
    elif field.message_type is not None:
        content.add()
    elif content:
        content[random.randrange(len(content))] = _scalar(field, model, random)
    else:
        content.append(_scalar(field, model, random))


def attribute(model, random):
    """One that the operator has, with the right type and an odd value."""
    node = _pick(model, "NodeProto", random)
    if node is None or not defs.has(node.op_type, node.domain):
        return
    formals = defs.get_schema(node.op_type, node.domain).attributes
    if not formals:
        return
    name = random.choice(sorted(formals))
    given = next((each for each in node.attribute if each.name == name), None)
    given = given or node.attribute.add(name=name, type=int(formals[name].type))
    if given.ints and random.random() < 0.7:
        given.ints[random.randrange(len(given.ints))] = random.choice(INTEGERS)
    elif given.type == AttributeProto.INTS:
        given.ints[:] = random.choices(INTEGERS[:12], k=random.choice([0, 1, 2, 3, 4]))
    elif given.type == AttributeProto.FLOATS:
        given.floats[:] = random.choices(FLOATS, k=random.choice([0, 1, 2, 4]))
    given.i, given.f = random.choice(INTEGERS), random.choice(FLOATS)
    given.s = random.choice(TEXTS).encode()


def _shape(old, random):
    shape = list(old)
    at = random.randrange(len(shape) + 1)
    shape[at : at + random.randrange(2)] = random.choice([[], [0], [1], [2], [0], [1] * 40])
    return random.choice([shape, shape, shape, []])


def constant(model, random):
    """Other elements, another shape or another type, with a payload that fits."""
    tensor = _pick(model, "TensorProto", random)
    try:
        array = numpy_helper.to_array(tensor).copy()
    except Exception:
        return
    if array.dtype.kind not in "fiub" or array.ndim > 24:
        return
    with np.errstate(all="ignore"):
        if array.size and random.random() < 0.6:
            odd = np.array(random.choice(FLOATS if array.dtype.kind == "f" else INTEGERS))
            array.flat[random.choice([random.randrange(array.size), slice(None)])] = odd.astype(
                array.dtype
            )
        elif random.random() < 0.8:
            array = np.resize(array, _shape(array.shape, random))
        else:
            dtype = random.choice([n for n in range(1, 24) if n != TensorProto.STRING])
            array = array.astype(np.float32).astype(helper.tensor_dtype_to_np_dtype(dtype))
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def input_type(model, random):
    if not model.graph.input:
        return
    tensor = random.choice(model.graph.input).type.tensor_type
    dims = tensor.shape.dim
    match random.randrange(7):
        case 0:
            tensor.ClearField("shape")
        case 1:
            tensor.elem_type = random.randrange(28)
        case 2:
            sizes = _shape([dim.dim_value for dim in dims], random)
            del dims[:]
            for size in sizes:
                dims.add(dim_value=size)
        case 3 | 4 if dims:
            random.choice(dims).dim_value = random.choice(INTEGERS)
        case _:
            for dim in random.sample(list(dims), random.randint(0, len(dims))):
                dim.dim_param = random.choice([*TEXTS, *"NMKNMKNMK"])


def wiring(model, random):
    node = _pick(model, "NodeProto", random)
    if node is not None:
        side = random.choice([node.input, node.input, node.input, node.output])
        at = random.randrange(len(side) + 1)
        side[at : at + 1] = random.choice([[], [""], *[[random.choice(_names(model))]] * 3])


def operator(model, random):
    if node := _pick(model, "NodeProto", random):
        node.op_type, node.domain = random.choice(_OPERATORS)
        known = defs.get_schema(node.op_type, node.domain).attributes
        for each in [each for each in node.attribute if each.name not in known]:
            node.attribute.remove(each)


def opset(model, random):
    if model.opset_import:
        random.choice(model.opset_import).version = random.randint(1, defs.onnx_opset_version())


def function(model, random):
    """Move a node into a local function that takes its attributes by reference."""
    node = _pick(model, "NodeProto", random)
    if node is None:
        return
    body = model.functions.add(name=f"f{len(model.functions)}", domain="local")
    body.input[:], body.output[:] = node.input, node.output
    body.opset_import.extend(model.opset_import)
    body.node.append(node)
    for each in body.node[0].attribute:
        body.attribute.append(each.name)
        each.CopyFrom(AttributeProto(name=each.name, type=each.type, ref_attr_name=each.name))
    node.op_type, node.domain = body.name, "local"
    model.opset_import.add(domain="local", version=1)
    model.ir_version = max(model.ir_version, 8)


def undeclared(model, random):
    """Stale declarations would stop `optimize` before it meets the other damage."""
    del model.graph.value_info[:]
    for value in model.graph.output:
        value.ClearField("type")


_DAMAGES = {
    any_field: 8,
    attribute: 5,
    constant: 6,
    input_type: 4,
    wiring: 2,
    operator: 1,
    opset: 1,
    function: 1,
}


def damaged(original, random):
    model = copy.copy(original)
    if random.random() < 0.6:
        undeclared(model, random)
    count = random.choice([1, 1, 2, 2, 3])
    for damage in random.choices(list(_DAMAGES), list(_DAMAGES.values()), k=count):
        damage(model, random)
    return model


def unusual(original, random):
    model = copy.copy(original)
    undeclared(model, random)
    for damage in random.choices([attribute, constant, input_type], k=random.choice([1, 1, 2])):
        damage(model, random)
    return model
