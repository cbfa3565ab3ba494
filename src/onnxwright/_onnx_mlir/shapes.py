"""`--shapeInformation` and `--dimParams`, which address inputs by number."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnxwright._errors import UsageError
from onnxwright._results import SignatureEntry

_ITEM = re.compile(r"(?P<first>-1|[0-9]{1,9})(?:-(?P<last>[0-9]{1,9}))?:(?P<text>.*)")
_SIZES = r"((-1|[1-9][0-9]{0,17})(x|$))+"
_NAMES = r"([0-9]{1,9}=[^=,]+(,|$))+"


class Item(NamedTuple):
    text: str
    is_shared: bool
    """It was given for several inputs, so it may have axes that this one lacks."""


def items_by_input(
    flag: str, given: str, count: int, separator: str, pattern: str, example: str
) -> dict[int, Item]:
    """An input's first item counts, and one for -1 is for the inputs that have none."""
    found: dict[int, Item] = {}
    fallback: list[Item] = []
    for part in filter(None, "".join(given.split()).split(separator)):
        match = _ITEM.fullmatch(part)
        if not match or not re.fullmatch(pattern, match["text"]):
            raise UsageError(f"{flag} cannot have {part!r:.60}. Its form is {example}.")
        first, last = int(match["first"]), int(match["last"] or match["first"])
        if first >= count or first > last or -1 == first < last:
            raise UsageError(
                f"{flag} has {part!r:.60}, but the model's inputs are numbered 0 to {count - 1}."
            )
        item = Item(match["text"], first < last or first == -1)
        if first == -1:
            fallback.append(item)
        else:
            found = dict.fromkeys(range(first, min(last + 1, count)), item) | found
    return (dict.fromkeys(range(count), fallback[0]) if fallback else {}) | found


def sizes_by_input(flag: str, given: str, inputs: Sequence[SignatureEntry]) -> dict[int, list[int]]:
    """The sizes of each input's first axes, with -1 for an open one."""
    items = items_by_input(flag, given, len(inputs), ",", _SIZES, "0:1x3x-1,1-2:8")
    found = {}
    for index, item in items.items():
        sizes, dims = [int(size) for size in item.text.split("x") if size], inputs[index].dims
        _require_axis(flag, item, inputs[index], len(sizes) - 1)
        found[index] = sizes if dims is None else sizes[: len(dims)]
    return found


def input_shapes(
    inputs: Sequence[SignatureEntry], shape_information: str, dim_params: str
) -> dict[str, list[int | str | None]]:
    """For `compile`."""
    sizes = sizes_by_input("--shapeInformation", shape_information, inputs)
    example = "0:0=batch,1=length|1-2:0=batch"
    names = items_by_input("--dimParams", dim_params, len(inputs), "|", _NAMES, example)
    bearers = Counter(dim for entry in inputs for dim in entry.shape or ())
    shapes = {}
    for index in sorted({*sizes, *names}):
        entry, given = inputs[index], sizes.get(index, [])
        dims = [*given, *(entry.dims or [])[len(given) :]]
        if index in names:
            labels = dict(_axis_names(names[index], entry))
        else:  # To repeat a name that axes share would promise that they are equal.
            labels = {
                axis: dim
                for axis, dim in enumerate(entry.shape or ())
                if isinstance(dim, str) and dim.isidentifier() and bearers[dim] == 1
            }
        if dims:
            shapes[entry.name] = [
                labels.get(axis) if size < 0 else size for axis, size in enumerate(dims)
            ]
    return shapes


def _axis_names(item: Item, entry: SignatureEntry) -> Iterator[tuple[int, str]]:
    for pair in filter(None, item.text.split(",")):
        axis, _, name = pair.partition("=")
        _require_axis("--dimParams", item, entry, int(axis))
        yield int(axis), name


def _require_axis(flag: str, item: Item, entry: SignatureEntry, axis: int) -> None:
    if not item.is_shared and entry.dims is not None and axis >= len(entry.dims):
        raise UsageError(
            f"{flag} gives {item.text!r:.60} to the input {entry.name!r}, which has rank"
            f" {len(entry.dims)}."
        )
