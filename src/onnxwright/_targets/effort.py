"""Limits on the work of one condition, whose text may ask for any amount of it."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

_STEP = 10
_MOST_WORK = 200_000 * _STEP
_WORK_PER_ELEMENT = 50 * _STEP
_MOST_BITS = 4096
_MOST_MATCHING_SECONDS = 2


class Effort:
    """Counts each step, and each element of each result, against what the node's size allows."""

    def __init__(self) -> None:
        self._spent = self._longest = 0

    def allow_for(self, content: Any) -> None:
        """A condition may go through a list from the model, however long that is."""
        if isinstance(content, tuple | str):
            self._longest = max(self._longest, len(content))

    def spend(self, result: Any) -> None:
        self._spent += _STEP
        if isinstance(result, tuple):
            self._spent += len(result)
            for item in result if tuple in map(type, result) else ():
                self.spend(item)
        elif isinstance(result, int) and result.bit_length() > _MOST_BITS:
            raise ValueError("a number in it grows too large")
        if self._spent > _MOST_WORK + _WORK_PER_ELEMENT * self._longest:
            raise ValueError("it takes too many steps")


@contextmanager
def bounded_matching(pattern: str) -> Iterator[None]:
    """Only a signal stops `re` from backtracking, and only in the main thread of a POSIX system."""

    def overdue(*_: object) -> NoReturn:
        raise ValueError(f"the regular expression {pattern!r} takes too long to match")

    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        yield
        return
    timer = signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    handler = signal.signal(signal.SIGVTALRM, overdue)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_MATCHING_SECONDS)
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, signal.SIG_DFL if handler is None else handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
