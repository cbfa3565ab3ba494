"""Buffers whose lives do not overlap share a slot of memory."""

from __future__ import annotations

import heapq
import math
import re
from bisect import bisect_left, insort
from collections.abc import Sequence

from onnxwright._native.codegen.plan import Block, Call, Plan, Step

_BUFFER = re.compile(r"\bb\[(\d+)\]")
_MOST_WASTE = 64
"""A small buffer does not tie up a slot of so many times its size."""


def assign_slots(plan: Plan) -> dict[int, int]:
    """Each buffer takes the smallest free slot that should fit, or else the largest."""
    slots: dict[int, int] = {}
    busy: list[tuple[float, int, int]] = []
    # By capacity. Among equals the last to be freed comes first, as it is still cached.
    free: list[tuple[int, float, int]] = []
    for buffer, (first, last) in _Lifetimes(plan.steps).spans.items():
        while busy and busy[0][0] < first:
            end, capacity, slot = heapq.heappop(busy)
            insort(free, (capacity, -end, slot))
        need = plan.buffer_bytes[buffer]
        at = bisect_left(free, (need,))
        if at == len(free) or free[at][0] > _MOST_WASTE * max(need, 64):
            at = bisect_left(free, (free[at - 1][0],)) if at else -1
        capacity, _, slot = free.pop(at) if at >= 0 else (0, 0, len(busy) + len(free) + 1)
        slots[buffer] = slot
        heapq.heappush(busy, (last, max(capacity, need), slot))
    return slots


class _Lifetimes:
    """From the first step that mentions a buffer to the last that may."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.spans: dict[int, tuple[int, float]] = {}
        self._now = 0
        self._visit(steps)

    def _visit(self, steps: Sequence[Step]) -> set[int]:
        mentioned: set[int] = set()
        for step in steps:
            self._now += 1
            if isinstance(step, Call):
                mentioned |= self._mention(" ".join(step.arguments))
            elif isinstance(step, Block):
                start = self._now
                inside = self._mention(step.head) | self._visit(step.steps)
                for buffer in inside if step.repeats else ():
                    if self.spans[buffer][0] < start:
                        self._keep(buffer, self._now)
                mentioned |= inside
            else:
                mentioned |= self._mention(step.text, math.inf if step.keeps_buffers else 0)
        return mentioned

    def _mention(self, text: str, until: float = 0) -> set[int]:
        buffers = list(map(int, _BUFFER.findall(text)))
        for buffer in buffers:
            self._keep(buffer, max(until, self._now))
        return set(buffers)

    def _keep(self, buffer: int, until: float) -> None:
        first, last = self.spans.get(buffer, (self._now, until))
        self.spans[buffer] = first, max(last, until)
