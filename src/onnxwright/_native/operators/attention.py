"""MatMul and Softmax. Where they form attention, its scores are never stored whole."""

from __future__ import annotations

from onnxwright._ir import Node, Shape
from onnxwright._native.codegen.code import Task
from onnxwright._native.codegen.deferred import Deferred, KernelResult, Operand, stored
from onnxwright._native.codegen.emitter import Emitter, emits
from onnxwright._native.codegen.strides import estimate
from onnxwright._native.codegen.terms import Term, kernel_under, reads, task_on_blocks
from onnxwright._native.codegen.views import View
from onnxwright._native.operators.arithmetic import broadcast_shape
from onnxwright._native.operators.integer_products import dequantized_product
from onnxwright._native.operators.products import (
    BatchedProduct,
    in_batch,
    product_of,
    require_same_depth,
)
from onnxwright._ops.families.reshaping import permutation


def _softmax_kernel(
    code: Emitter, x: View, y: View, axis: int, logarithmic: bool, finish: Task | None = None
) -> None:
    rows = x.permuted([each for each in range(x.rank) if each != axis]).size
    sizes = {"rows": rows, "length": x.dims[axis]}
    code.kernel("softmax", "softmax", x=x, y=y, logarithmic=logarithmic, finish=finish, **sizes)


class _Weights(KernelResult):
    """The softmax, along the last axis, of a term of a product."""

    def __init__(self, code: Emitter, scores: Operand, product: BatchedProduct) -> None:
        def write(target: View, finish: Task | None) -> None:
            x = code.dense(stored(code, scores))
            _softmax_kernel(code, x, target, target.rank - 1, False, finish)

        super().__init__(scores.dtype, scores.dims, range(len(scores.dims)), write)
        self.scores, self.product = scores, product


def _widened(code: Emitter, operand: Operand, dims: Shape) -> Operand:
    """`operand` with its product stretched to `dims`, so that the two can still be fused.

    A mask or the values could widen a dynamic axis of the scores, though they seldom do.
    """
    if isinstance(operand, View) or operand.view is not None:
        return operand
    result = _stretched(code, operand, dims)
    result.nodes = operand.nodes
    return result


def _stretched(code: Emitter, operand: Deferred, dims: Shape) -> Deferred:
    own = tuple(map(code.resolve, operand.dims))
    if isinstance(operand, Term):
        parts = [_widened(code, each, dims) for each in operand.operands]
        if any(new is not old for new, old in zip(parts, operand.operands)):
            return Term(code, operand.dtype, dims, operand.formula, *parts)
    elif own != dims and [*map(estimate, own)] == [*map(estimate, dims)]:
        if isinstance(operand, BatchedProduct):
            a = code.stretched(operand.a, (*dims[:-1], operand.a.dims[-1]))
            b = code.stretched(operand.b, (*dims[:-2], operand.b.dims[-2], dims[-1]))
            return BatchedProduct(code, a, b)
        if isinstance(operand, _Weights) and own[-1] == dims[-1]:
            scores = _widened(code, operand.scores, dims)
            product = kernel_under(code, scores)
            if scores is not operand.scores and isinstance(product, BatchedProduct):
                return _Weights(code, scores, product)
    return operand


@emits("Softmax", "LogSoftmax")
def softmax(node: Node, code: Emitter) -> Operand:
    source = code.operand(node.inputs[0])
    source = _widened(code, source, tuple(map(code.resolve, source.dims)))
    rank = len(source.dims)
    axis, product = node.attributes.get("axis", -1) % rank, kernel_under(code, source)
    if node.op == "Softmax" and axis == rank - 1 and isinstance(product, BatchedProduct):
        return _Weights(code, source, product)
    x = stored(code, source)
    order = (*(each for each in x.order if each != axis), axis)
    x, y = code.dense(x, order), code.allocate(x.dtype, x.dims, order)
    _softmax_kernel(code, x, y, axis, node.op == "LogSoftmax")
    return y


def _without_mask(code: Emitter, scores: Operand) -> tuple[Operand, View | None]:
    """The kernel adds the mask itself, since that tells it which keys to leave out."""
    if isinstance(scores, Term) and scores.view is None and scores.formula == "{0} + {1}":
        product = kernel_under(code, scores)
        for rest, mask in (scores.operands, scores.operands[::-1]):
            if kernel_under(code, rest) is product and not reads(mask, product):
                return rest, code.stretched(stored(code, mask), scores.dims)
    return scores, None


def _attend(
    code: Emitter, masked: Operand, weights: _Weights, v: View, order: tuple[int, ...] | None
) -> View:
    *batch, rows, keys = map(code.resolve, masked.dims)
    require_same_depth(code, keys, v)
    scores, mask = _without_mask(code, weights.scores)
    before, after = (task_on_blocks(code, each) for each in (scores, masked))
    q, k, v = weights.product.a, weights.product.b, code.stretched(v, (*batch, *v.dims[-2:]))
    # The heads are likely to be merged as they were split.
    order = order or (q.order if q.order[-1] == q.rank - 1 else None)
    y = code.allocate(v.dtype, (*batch, rows, v.dims[-1]), order)
    masking = weights.scores.nodes if mask and isinstance(weights.scores, Term) else ()
    with code.computing((*weights.product.nodes, *masking, *weights.nodes, *code.nodes)):
        code.kernel(
            "attention",
            "attention",
            **in_batch(batch, q=q, k=k, v=v, y=y, **({"mask": mask} if mask else {})),
            rows=rows,
            depth=q.dims[-1],
            keys=keys,
            columns=v.dims[-1],
            before=before,
            after=after,
        )
    return y


def _order_wanted(node: Node) -> tuple[int, ...] | None:
    """The heads are written where the Transpose after them would put them."""
    reader, *others = node.output.readers or [node]
    order = permutation(reader) if reader.kind == "Transpose" and not others else None
    return order if order and order[-1] == len(order) - 1 else None


@emits("MatMul")
def matmul(node: Node, code: Emitter) -> Operand:
    b, left = code.view(node.inputs[1]), code.operand(node.inputs[0])
    if exact := dequantized_product(code, left, b):
        return exact
    if len(left.dims) >= b.rank > 1:
        dims = tuple(map(code.resolve, left.dims))
        batch = tuple(map(code.resolve, broadcast_shape(dims[:-2], b.dims[:-2])))
        left = _widened(code, left, (*batch, *dims[-2:]))
        weights = kernel_under(code, left)
        if isinstance(weights, _Weights) and tuple(map(code.resolve, left.dims[:-2])) == batch:
            return _attend(code, left, weights, b, _order_wanted(node))
    a = stored(code, left)
    if a.rank > 1 and b.rank > 1:
        return product_of(code, a, b, _order_wanted(node))
    matrices = a if a.rank > 1 else a.unsqueezed(0), b if b.rank > 1 else b.unsqueezed(1)
    result = stored(code, product_of(code, *matrices))
    result = result if a.rank > 1 else result.at(result.rank - 2, 0)
    return result if b.rank > 1 else result.at(result.rank - 1, 0)
