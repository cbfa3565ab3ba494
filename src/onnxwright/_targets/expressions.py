"""The language of conditions: a few of Python's expressions, interpreted with a third truth value.

Nothing is handed to `eval`. What cannot be known before the model runs raises `Undecided`.
"""

from __future__ import annotations

import ast
import operator
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from onnxwright._dims import UNKNOWN, Expr, at_least, differ
from onnxwright._ir import Node, Ratio
from onnxwright._targets.effort import Effort, bounded_matching
from onnxwright._targets.subject import (
    PROPERTIES,
    Operands,
    Undecided,
    inputs_of,
    member,
    outputs_of,
)

_LONGEST = 2000
_NAMES: dict[str, Callable[[Node], Any]] = {
    "attr": lambda node: node,
    "given": lambda node: tuple(node.attributes),
    "inputs": inputs_of,
    "outputs": outputs_of,
    "opset": lambda node: node.opset,
    "op": lambda node: node.kind,
    "true": lambda _: True,
    "false": lambda _: False,
}
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_ORDERS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_SYNTAX = (
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub, ast.BinOp, *_ARITHMETIC),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.In, ast.NotIn, *_ORDERS, ast.IfExp, ast.Constant),
    *(ast.Name, ast.Attribute, ast.Subscript, ast.Slice, ast.List, ast.Tuple, ast.Call),
    *(ast.GeneratorExp, ast.comprehension, ast.Load, ast.Store),
)

_Thunks = Iterable[Callable[[], Any]]


def _definite(content: Any) -> Any:
    if content is UNKNOWN or isinstance(content, Expr | Ratio):
        raise Undecided
    return content


def _settle(thunks: _Thunks, decisive: bool) -> bool:
    """`or` or `and`: one decisive operand outweighs those that are not known."""
    undecided = False
    for thunk in thunks:
        try:
            if bool(_definite(thunk())) is decisive:
                return decisive
        except Undecided:
            undecided = True
    if undecided:
        raise Undecided
    return not decisive


def _equal(left: Any, right: Any) -> bool:
    if isinstance(left, tuple) and isinstance(right, tuple):
        pairs = (partial(_equal, *pair) for pair in zip(left, right))
        return len(left) == len(right) and _settle(pairs, False)
    if isinstance(left, Expr | int) and isinstance(right, Expr | int):
        if left is not UNKNOWN and left == right:
            return True
        if differ(left, right):
            return False
    return bool(_definite(left) == _definite(right))


def _compare(how: ast.cmpop, left: Any, right: Any) -> bool:
    if isinstance(how, ast.Eq | ast.NotEq):
        return _equal(left, right) == isinstance(how, ast.Eq)
    if isinstance(how, ast.In | ast.NotIn):
        if isinstance(right, str):
            return (left in right) == isinstance(how, ast.In)
        found = _settle((partial(_equal, left, each) for each in right), True)
        return found == isinstance(how, ast.In)
    if left == () or right == ():
        raise Undecided
    if isinstance(left, Expr) or isinstance(right, Expr):
        high, low = (left, right) if isinstance(how, ast.Gt | ast.GtE) else (right, left)
        if isinstance(high, Expr | int) and isinstance(low, Expr | int):
            strict = int(isinstance(how, ast.Gt | ast.Lt))
            if at_least(high, low + strict) or at_least(low + strict, high + 1):
                return at_least(high, low + strict)
    return bool(_ORDERS[type(how)](_definite(left), _definite(right)))


def _extreme(choose: Callable[..., Any], *items: Any) -> Any:
    numbers = [_definite(each) for each in (items[0] if len(items) == 1 else items)]
    return _definite(choose(numbers, default=UNKNOWN))


def _matched(search: Callable[[str, str], Any], pattern: str, text: str) -> Any:
    with bounded_matching(pattern), warnings.catch_warnings(action="ignore"):
        return search(pattern, text)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "any": lambda items: _settle((partial(_definite, each) for each in items), True),
    "all": lambda items: _settle((partial(_definite, each) for each in items), False),
    "len": len,
    "min": partial(_extreme, min),
    "max": partial(_extreme, max),
    "sum": sum,
    "abs": lambda number: abs(_definite(number)),
    "zip": lambda *lists: tuple(zip(*lists)),
    "enumerate": lambda items: tuple(enumerate(items)),
    "matches": lambda pattern, text: _matched(re.search, pattern, text) is not None,
    "findall": lambda pattern, text: tuple(_matched(re.findall, pattern, text)),
    "known": lambda number: number is not UNKNOWN and not isinstance(number, Expr | Ratio),
}


class Expression:
    """Raises `ValueError`, with the reason, for a text that is not in the language."""

    def __init__(self, text: str) -> None:
        self.text = " ".join(line.strip() for line in text.strip().splitlines())
        if len(self.text) > _LONGEST:
            raise ValueError(f"it is longer than {_LONGEST} characters")
        try:
            with warnings.catch_warnings(action="ignore"):  # As for `'\d'` without an `r`.
                self._tree = ast.parse(self.text, mode="eval").body
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise ValueError(getattr(error, "msg", "it nests too deeply")) from None
        _validate(self._tree)

    def __call__(self, node: Node) -> bool | None:
        """None if it is not known. Raises `ValueError` if the expression makes no sense."""
        try:
            return bool(_definite(_Evaluation(node, {}, Effort())(self._tree)))
        except Undecided:
            return None
        except (TypeError, OverflowError, RecursionError, re.error) as error:
            raise ValueError(str(error)) from None


def _validate(tree: ast.expr) -> None:
    parts = list(ast.walk(tree))
    bound = {p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store)}
    called = {part.func for part in parts if isinstance(part, ast.Call)}
    for part in parts:
        if not isinstance(part, _SYNTAX):
            raise ValueError(f"conditions cannot use {ast.unparse(part) or type(part).__name__}")
        if part in called:
            if not isinstance(part, ast.Name) or part.id not in _FUNCTIONS:
                known = ", ".join(_FUNCTIONS)
                raise ValueError(f"there is no function {ast.unparse(part)}. These exist: {known}")
        elif isinstance(part, ast.Name) and part.id not in {*_NAMES, *bound}:
            raise ValueError(f"there is no name {part.id}. These exist: {', '.join(_NAMES)}")
        elif isinstance(part, ast.Attribute):
            free = ast.unparse(part.value).rpartition(".")[2] in ("attr", "inputs", "outputs")
            if not free and part.attr not in {*PROPERTIES, "inputs", "outputs"}:
                known = ", ".join(PROPERTIES)
                raise ValueError(f"a value has no property {part.attr}. These exist: {known}")
        elif isinstance(part, ast.GeneratorExp) and len(part.generators) > 1:
            raise ValueError("a list takes one `for`")


class _Evaluation:
    def __init__(self, node: Node, bound: dict[str, Any], effort: Effort) -> None:
        self.node, self.bound, self.effort = node, bound, effort

    def __call__(self, tree: ast.expr) -> Any:
        result = self._value(tree)
        if isinstance(tree, ast.Attribute) or isinstance(result, Operands):
            self.effort.allow_for(result)
        self.effort.spend(result)
        return result

    def _value(self, tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(value=content):
                return content
            case ast.Name(id=name):
                if name not in self.bound and name not in _NAMES:
                    raise TypeError(f"{name} is used outside its `for`")
                return self.bound[name] if name in self.bound else _NAMES[name](self.node)
            case ast.Attribute(value=owner, attr=name):
                return member(self(owner), name)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return tuple(map(self, items))
            case ast.Subscript(value=owner, slice=index):
                return self._item(self(owner), index)
            case ast.BoolOp(op=how, values=parts):
                return _settle((partial(self, part) for part in parts), isinstance(how, ast.Or))
            case ast.UnaryOp(op=how, operand=part):
                return not _definite(self(part)) if isinstance(how, ast.Not) else -self(part)
            case ast.BinOp(left=left, op=how, right=right):
                return _calculate(how, self(left), self(right))
            case ast.Compare(left=first, ops=hows, comparators=others):
                sides = list(map(self, (first, *others)))
                return _settle((partial(_compare, *t) for t in zip(hows, sides, sides[1:])), False)
            case ast.IfExp(test=test, body=then, orelse=otherwise):
                return self(then if _definite(self(test)) else otherwise)
            case ast.GeneratorExp(elt=item, generators=[loop]):
                return tuple(self._each(item, loop))
            case ast.Call(func=ast.Name(id=name), args=arguments):
                return _FUNCTIONS[name](*map(self, arguments))
        raise TypeError(f"{ast.unparse(tree)} has no value")

    def _item(self, owner: Any, index: ast.expr) -> Any:
        if isinstance(index, ast.Slice):
            ends = (
                part and _definite(self(part)) for part in (index.lower, index.upper, index.step)
            )
            return owner[slice(*ends)]
        position = _definite(self(index))
        if isinstance(owner, Operands):
            return owner.at(position)
        if position == () or not -len(owner) <= position < len(owner):
            raise Undecided
        return owner[position]

    def _each(self, item: ast.expr, loop: ast.comprehension) -> Iterator[Any]:
        for content in self(loop.iter):
            self.effort.spend(None)
            if isinstance(loop.target, ast.Tuple):
                names = dict(zip(map(ast.unparse, loop.target.elts), content))
            else:
                names = {ast.unparse(loop.target): content}
            inner = _Evaluation(self.node, self.bound | names, self.effort)
            try:
                if all(_definite(inner(test)) for test in loop.ifs):
                    yield inner(item)
            except Undecided:
                yield UNKNOWN


def _calculate(how: ast.operator, left: Any, right: Any) -> Any:
    if isinstance(how, ast.Add) and isinstance(left, tuple) and isinstance(right, tuple):
        return (*left, *right)
    for side in (left, right):
        if side == () or side is UNKNOWN or isinstance(side, Ratio):
            raise Undecided
        if not isinstance(side, int | float | Expr):
            raise TypeError(f"{side!r} is not a number")
    if isinstance(how, ast.FloorDiv | ast.Mod) and right == 0:
        raise Undecided
    return _ARITHMETIC[type(how)](left, right)
