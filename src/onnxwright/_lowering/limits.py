"""How much a lowering may build, since a small model can state any size."""

from __future__ import annotations

import math

from onnxwright._lowering.goal import Unlowerable

MOST_TABLE_BYTES = 1 << 28
MOST_TABLE_ENTRIES = MOST_TABLE_BYTES // 4
_MOST_STEPS = 1 << 16


def require_small_table(*sizes: int) -> None:
    if (entries := math.prod(size or 1 for size in sizes)) > MOST_TABLE_ENTRIES:
        raise Unlowerable(f"It would need a table of {entries:,} entries.")


def require_few_steps(count: int) -> None:
    if count > _MOST_STEPS:
        raise Unlowerable(f"It would have to be spelled out in {count:,} steps.")


def unrolled(count: int) -> range:
    """The steps of something that is spelled out one by one."""
    require_few_steps(count)
    return range(count)
