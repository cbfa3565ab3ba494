"""Choose sizes for the input dimensions that the model's constraints allow."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from onnxwright._dims import Condition, as_symbol, evaluate, from_inputs, symbols
from onnxwright._inputs.namesakes import Separation, Sizes
from onnxwright._ir import Value, dtypes
from onnxwright._ops import Inference


class _Role(Enum):
    BATCH = auto()
    CACHE = auto()
    LENGTH = auto()
    AREA = auto()
    VOLUME = auto()


# Batch, cache, length, area and volume. The first three are meant to run: two ordinary sets,
# and one at the edge. The rest are for models whose constraints inference does not see.
_PLANS = [
    (2, 3, 12, 64, 16),
    (3, 5, 23, 96, 24),
    (1, 0, 1, 1, 1),
    (1, 4, 16, 128, 32),
    (1, 1, 8, 224, 32),
    (1, 0, 64, 256, 64),
    (2, 2, 256, 32, 8),
    (1, 0, 512, 320, 48),
    (2, 1, 128, 160, 16),
    (1, 1, 1, 384, 96),
    (1, 0, 4, 512, 4),
    (1, 0, 1024, 640, 2),
    (1, 0, 4000, 28, 12),
    (2, 0, 16000, 299, 20),
]
_TYPICAL_PLAN = _PLANS.index((1, 0, 64, 256, 64))
_ROUND_SIZES = sorted({base << shift for base in (1, 3, 5, 7) for shift in range(17)})
_REQUIRED = 1000
_LARGEST = 1 << 20


def _role(value: Value, axis: int, name: str) -> _Role:
    shape = value.shape or ()
    if re.search(r"(?i)past|cache", name) and "+" not in name and "batch" not in name.lower():
        return _Role.CACHE
    if re.search(r"(?i)batch|^[nb]$", name):
        return _Role.BATCH
    if re.search(r"(?i)seq|len|time|sample|frame|token", name):
        return _Role.LENGTH
    is_state = len(shape) == 3 and axis == 1 and shape[0] in (1, 2, 4) and isinstance(shape[2], int)
    if (axis == 0 and len(shape) > 1) or (is_state and shape[0] != 1):
        return _Role.BATCH
    if len(shape) < 4 or value.dtype in dtypes.INDICES:
        return _Role.LENGTH
    if re.search(r"(?i)past|cache", value.name):
        return _Role.CACHE
    return _Role.AREA if len(shape) == 4 else _Role.VOLUME


class SizeSearch:
    def __init__(self, inference: Inference) -> None:
        self.inference, self.roles = inference, dict[str, _Role]()
        """By the names that the model declares. Axes that share one start out equal."""
        self.namesakes = inference.namesakes()
        for value in inference.model.graph.inputs:
            for axis, dim in enumerate(value.shape or ()):
                if only := as_symbol(dim):
                    self.roles.setdefault(only.label, _role(value, axis, only.label))
        for name in self.namesakes:
            self.roles.setdefault(name, _Role.LENGTH)
        for value in inference.model.graph.outputs:  # An output that extends an input is a cache.
            if (joined := value.produced_by("Concat")) and (cache := joined.inputs[0]).is_input:
                length = (cache.shape or ())[joined.attributes["axis"] :][:1]
                if (cache.rank or 0) > 2 and length and (only := as_symbol(length[0])):
                    self.roles[only.label] = _Role.CACHE
        self.weights = dict.fromkeys(inference.preferences, 1)
        for scope in reversed(inference.scopes().values()):
            weight = _REQUIRED if scope is inference.root else 2
            self.weights |= {condition: weight for condition, _ in scope.conditions}
        self.conditions: dict[str, list[Condition]] = {name: [] for name in inference.named}
        for condition in self.weights:
            difference = condition.left - condition.right
            for each in symbols(difference) if from_inputs(difference) else ():
                self.conditions[each.name].append(condition)

    def candidates(self) -> Iterator[Sizes]:
        for index, plan in enumerate(_PLANS):
            wanted, seen = {}, dict.fromkeys(_Role, 0)
            for name, role in self.roles.items():
                base = plan[role.value - 1]
                # Sizes that differ expose a mix-up of two dimensions.
                step = {_Role.LENGTH: 3, _Role.AREA: 32, _Role.VOLUME: 8}.get(role, 0)
                wanted[name] = base + step * (seen[role] % 3) * (index < 2)
                seen[role] += 1
            sizes = {
                name: size
                for label, size in _with_sums(wanted).items()
                for name in self.namesakes[label]
            }
            cached = index < len(_PLANS) // 2
            yield self._satisfying(sizes | (self._mask_lengths(sizes) if cached else {}))

    def typical_first(self) -> list[Sizes]:
        """The candidates, starting with one sample of a size that is worth timing."""
        found = list(self.candidates())
        return found[_TYPICAL_PLAN:] + found[:_TYPICAL_PLAN]

    def apart(self, sizes: Sizes) -> Iterator[list[Sizes]]:
        """From sizes that work, up to four lists of sizes at which axes of one name differ.

        The first of each list that the model accepts is worth a trial.
        """
        return Separation(self.inference, self.conditions, sizes).rounds()

    def neighbours(self, sizes: Sizes) -> Iterator[Sizes]:
        """Sizes that differ in one dimension from some that work, the batch first."""
        for label in sorted(self.roles, key=lambda label: self.roles[label].value)[:8]:
            if names := [name for name in self.namesakes[label] if name in sizes]:
                yield sizes | {name: 2 * sizes[name] or 1 for name in names}

    def _mask_lengths(self, sizes: Sizes) -> Sizes:
        """A mask covers the cache and the new tokens, whatever its length is called."""
        masks, others = list[Value](), list[Value]()
        for value in self.inference.model.required_inputs:
            if "encoder" not in value.name:
                follows_tokens = others and value.rank == 2 and value.dtype not in dtypes.FLOATS
                # Positions and token types have the tokens' length, and go by its name.
                follows_tokens = follows_tokens and not _shares_last_name(value, others)
                (masks if "mask" in value.name or follows_tokens else others).append(value)
        past = next((sizes[n] for n, role in self.roles.items() if role is _Role.CACHE), None)
        tokens = next((v.shape[1] for v in others if v.shape and len(v.shape) in (2, 3)), None)
        if past is None or tokens is None or (new := evaluate(tokens, sizes)) is None:
            return {}
        resolve = self.inference.root.knowledge.resolve
        bound = {resolve(dim) for value in others for dim in value.shape or ()}
        lengths = (v.shape[-1] for v in masks if v.shape and resolve(v.shape[-1]) not in bound)
        return {only.name: past + new for dim in lengths if (only := as_symbol(dim))}

    def _cost(self, names: Sequence[str], sizes: Sizes) -> int:
        conditions = {condition for name in names for condition in self.conditions[name]}
        return sum(self.weights[c] for c in conditions if c.holds(sizes) is False)

    def _coupled_sides(self) -> list[list[str]]:
        """Image sides that one condition ties together, as a fixed number of patches does."""
        sides = [name for name, role in self.roles.items() if role in (_Role.AREA, _Role.VOLUME)]
        tied: dict[Condition, dict[str, None]] = {}
        for label in sides:
            for name in self.namesakes[label]:
                for condition in self.conditions[name]:
                    tied.setdefault(condition, {})[label] = None
        return [
            [name for label in labels for name in self.namesakes[label]]
            for labels in dict.fromkeys(map(tuple, tied.values()))
            if len(labels) > 1
        ]

    def _satisfying(self, wanted: Sizes) -> Sizes:
        sizes, resolve = dict(wanted), self.inference.root.knowledge.resolve
        groups = [*self._coupled_sides(), *reversed(self.namesakes.values())]
        shared = (names for names in self.namesakes.values() if len(names) > 1)
        groups += [[name] for names in shared for name in reversed(names)]
        for _ in range(3):
            before = dict(sizes)
            for names in groups:
                best = self._cost(names, sizes)
                for size in self._alternatives(names, sizes) if best else ():
                    moved = dict.fromkeys(names, size)
                    if (cost := self._cost(names, sizes | moved)) < best:
                        best, sizes = cost, sizes | moved
                    if not best:
                        break
            for name, dim in self.inference.named.items():
                if (forced := evaluate(resolve(dim), sizes)) is not None and forced >= 0:
                    sizes[name] = forced
            if sizes == before:
                break
        return sizes

    def _alternatives(self, names: Sequence[str], sizes: Sizes) -> list[int]:
        """Other sizes to try, the nearest first. 1 comes last, as it fits every broadcast."""
        wanted = sizes[names[0]]
        found = {*range(wanted, wanted + 33), *_ROUND_SIZES, *range(2, 9)}
        for condition in dict.fromkeys(c for name in names for c in self.conditions[name]):
            if condition.holds(sizes) is False:
                root = _root(condition, names, sizes)
                found |= {root - 1, root, root + 1}
                found.update(filter(None, (evaluate(side, sizes) for side in condition[:2])))
        usable = (size for size in found if 1 < size < _LARGEST)
        return [*sorted(usable, key=lambda size: max(size / (wanted or 1), 2 * wanted / size)), 1]


def _shares_last_name(value: Value, others: Sequence[Value]) -> bool:
    names = {str(dim) for other in others for dim in other.shape or ()}
    return str((value.shape or ())[-1]) in names


def _with_sums(sizes: Sizes) -> Sizes:
    """A dimension named `past + 1` probably has that size."""
    for name in sizes:
        parts = [part.strip() for part in name.split("+")]
        if len(parts) > 1 and all(part in sizes or part.isdecimal() for part in parts):
            sizes[name] = sum(sizes[part] if part in sizes else int(part[:6]) for part in parts)
    return sizes


def _root(condition: Condition, names: Sequence[str], sizes: Sizes) -> int:
    """The size for `names` at which the two sides meet, if their difference is monotonic."""
    difference = condition.left - condition.right

    def at(size: int) -> int:
        return evaluate(difference, sizes | dict.fromkeys(names, size)) or 0

    sign = 1 if at(_LARGEST) > 0 else -1
    return bisect.bisect_left(range(_LARGEST), 0, lo=1, key=lambda size: sign * at(size))
