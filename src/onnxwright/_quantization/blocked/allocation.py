"""Spend bits where they remove the most error."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnxwright._quantization.blocked.grids import Format
from onnxwright._quantization.blocked.weights import Weight

_MOST_BITS_PER_WEIGHT = 6.3
"""With what stays in float, the file is still a fifth of the original."""
_MOST_EXTRA_BITS_OF_A_DECODER = 0.25
"""It reads every weight for each token, so each bit costs time."""
_WORTHWHILE = 2.0
"""Times the mean error for each weight. From about there, 8 bits beat more bits for all."""


class Allocation:
    """Each weight climbs its ladder of formats, above which is float.

    `errors` has each weight's squared error on the lowest rung.
    """

    def __init__(
        self, ladders: Mapping[Weight, Sequence[Format]], errors: Mapping[Weight, float]
    ) -> None:
        self._ladders, self._errors = ladders, errors
        self._rungs = dict.fromkeys(ladders, 0)
        self.reasons: dict[Weight, str] = {}

    @property
    def formats(self) -> dict[Weight, Format]:
        return {w: self._ladders[w][n] for w, n in self._rungs.items() if n < len(self._ladders[w])}

    def error(self, weight: Weight, higher: int = 0) -> float:
        ladder, rung = self._ladders[weight], self._rungs[weight] + higher
        if rung >= len(ladder):
            return 0.0
        return self._errors[weight] / 4.0 ** (ladder[rung].bits - ladder[0].bits)

    def _bits(self, weight: Weight, higher: int = 0) -> float:
        ladder, rung = self._ladders[weight], self._rungs[weight] + higher
        return weight.size * (ladder[rung].bits_per_weight(weight.depth) if ladder[rung:] else 32)

    def _gain(self, weight: Weight) -> float:
        """For each bit that the next rung costs."""
        cost = self._bits(weight, 1) - self._bits(weight)
        return (self.error(weight) - self.error(weight, 1)) / max(cost, 1)

    def spend_budget(self, reason: str, is_decoder: bool) -> None:
        """Give 8 bits to those weights of 4 that cause much error for their size.

        Products set the budget. A large table would else pay for 8 bits in all that takes time.
        """
        low = [weight for weight, ladder in self._ladders.items() if len(ladder) > 1]
        products = {w: None for w in low if any(layer.is_product for layer in w.layers)}
        size, error = sum(weight.size for weight in products), sum(map(self.error, products))
        spare = _MOST_BITS_PER_WEIGHT * size - sum(map(self._bits, products))
        if is_decoder:
            spare = min(spare, _MOST_EXTRA_BITS_OF_A_DECODER * size)
        for weight in sorted(low, key=self._gain, reverse=True):
            cost = self._bits(weight, 1) - self._bits(weight)
            if cost <= spare and self.error(weight) * size > _WORTHWHILE * error * weight.size:
                spare -= cost
                if weight in products:
                    size, error = size - weight.size, error - self.error(weight)
                self._raise(weight, reason)

    def reduce_error(self, factor: float, reason: str) -> None:
        """Raise at least one weight, and more until the squared error is down to that share."""
        open_ = list(self.formats)
        surplus = (1 - factor) * sum(map(self.error, open_))
        while open_:
            weight = max(open_, key=self._gain)
            surplus -= self.error(weight) - self.error(weight, 1)
            self._raise(weight, reason)
            if self._rungs[weight] == len(self._ladders[weight]):
                open_.remove(weight)
            if surplus < 0:
                return

    def _raise(self, weight: Weight, reason: str) -> None:
        self._rungs[weight] += 1
        self.reasons[weight] = reason
