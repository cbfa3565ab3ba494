"""Find for each value of the first model the one that stands for it on the other side."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxwright._ir import Model, Value
from onnxwright._results.verification import ValueDistance
from onnxwright._verify.candidates import Candidate
from onnxwright._verify.fingerprints import Fingerprint, Index, apart, fingerprint
from onnxwright._verify.intermediates import batches, is_watchable, varying
from onnxwright._verify.probe import RunFailure
from onnxwright._verify.reference import Reference, Trial, infer_in_order, sizes_in

_EQUAL = 1e-6
_ALIKE = 0.5
"""Unrelated tensors are further apart than this."""

_MUCH_NEARER = 0.3
_WINDOW = 1000
"""Among more values of one size, a twin is looked for only around the same depth."""

_MOST_LISTED = 2000
_LARGEST_LISTED = 1e3

Prints = dict[Value, Fingerprint]


@dataclass
class Pairing:
    """`errors` are estimated from fingerprints, and infinite where the shapes differ."""

    theirs: Model
    prints: Prints
    """Of the first model's values."""
    their_prints: Prints
    twins: dict[Value, Value] = field(default_factory=dict)
    errors: dict[Value, float] = field(default_factory=dict)

    def add(self, value: Value, twin: Value, error: float) -> None:
        self.twins[value], self.errors[value] = twin, error

    def drop(self, value: Value) -> None:
        del self.twins[value], self.errors[value]

    def listed(self, kept: Value | None = None) -> list[ValueDistance]:
        """The errors in order. Of a long list, the largest of each stretch, and `kept`."""
        values = sorted(self.twins, key=order_of)
        step = math.ceil(len(values) / (_MOST_LISTED - 1)) or 1
        stretches = (values[start : start + step] for start in range(0, len(values), step))
        return [
            ValueDistance(
                node=value.producer.label,
                value=value.name,
                error=min(self.errors[value], _LARGEST_LISTED),
            )
            for stretch in stretches
            for value in [kept if kept in stretch else max(stretch, key=self.errors.__getitem__)]
            if value and value.producer
        ]


def order_of(value: Value) -> int:
    return value.producer.order if value.producer else -1


def _fingerprints(
    values: Sequence[Value], sizes: Mapping[str, int], run: Callable[[list[str]], dict[str, Any]]
) -> Prints:
    prints: Prints = {}
    for batch in batches(values, sizes):
        with suppress(RunFailure):
            results = run([value.name for value in batch])
            found = ((value, fingerprint(results.pop(value.name, None))) for value in batch)
            prints |= {value: each for value, each in found if each}
    return prints


def watchable(model: Model) -> list[Value]:
    changing, outputs = varying(model), set(model.graph.outputs)
    return [v for v in model.graph.values() if (v in changing or v in outputs) and is_watchable(v)]


def paired(
    reference: Reference,
    candidate: Candidate,
    theirs: Model,
    trial: Trial,
    by_name: Sequence[Value] | None = None,
) -> Pairing:
    """Run both sides and pair their values: all that can be, or only those in `by_name`."""

    def run_mine(watch: list[str]) -> dict[str, Any]:
        return reference.rerun([trial], watch)[0].results

    def run_theirs(watch: list[str]) -> dict[str, Any]:
        (results,) = candidate.results([trial], watch)
        return results

    infer_in_order(theirs)
    named = {value.name: value for value in theirs.graph.values()}
    mine = watchable(reference.model) if by_name is None else by_name
    others = watchable(theirs) if by_name is None else [named[value.name] for value in by_name]
    pairing = Pairing(
        theirs,
        _fingerprints(mine, trial.sizes, run_mine),
        _fingerprints(others, sizes_in(theirs.graph, trial.feeds), run_theirs),
    )
    if by_name is None:
        _Matcher(pairing, reference.model, named).run()
        return pairing
    for value, own in pairing.prints.items():
        if other := pairing.their_prints.get(named[value.name]):
            # OpenCV returns floats of rank 2 at least, whatever the model says.
            pairing.add(value, named[value.name], apart(own, other._replace(dtype=own.dtype)))
    return pairing


class _Families:
    def __init__(self, prints: Prints) -> None:
        self._members = defaultdict[tuple[int, bool], list[Value]](list)
        for value, each in prints.items():
            self._members[each.family].append(value)
        self._indices = {k: Index([prints[v] for v in vs]) for k, vs in self._members.items()}
        self._places = {v: n / len(vs) for vs in self._members.values() for n, v in enumerate(vs)}

    def depth(self, value: Value) -> float:
        return self._places[value]

    def nearest(self, wanted: Fingerprint, depth: float) -> tuple[list[Value], float]:
        """The values that are nearest, in order, and their distance."""
        if not (members := self._members.get(wanted.family)):
            return [], math.inf
        start = max(min(int(depth * len(members)), len(members) - _WINDOW) - _WINDOW, 0)
        distances = self._indices[wanted.family].distances(
            wanted, slice(start, start + 2 * _WINDOW)
        )
        least = float(distances.min())
        return [members[start + n] for n in np.flatnonzero(distances <= least * 1.001)], least


class _Matcher:
    """A name or a place in the graph suggests a twin, and the values decide.

    A suggestion whose value differs stays unless something fits much better, since it may be
    the fault. Whether it is, is found out later by experiment.
    """

    def __init__(self, pairing: Pairing, mine: Model, named: Mapping[str, Value]) -> None:
        self.pairing, self.named = pairing, named
        self.own, self.other = _Families(pairing.prints), _Families(pairing.their_prints)
        self.outputs = set(mine.graph.outputs)
        self.changing = varying(mine)
        self.inputs = {v: named[v.name] for v in mine.required_inputs if v.name in named}

    def run(self) -> None:
        for value in self.pairing.prints:
            twin = self.named.get(value.name) if value in self.outputs else self._twin(value)
            if twin in self.pairing.their_prints:
                self.pairing.add(value, twin, self._error(value, twin))

    def _error(self, value: Value, twin: Value) -> float:
        own, other = self.pairing.prints[value], self.pairing.their_prints[twin]
        if value in self.outputs and (own.shape, own.dtype) != (other.shape, other.dtype):
            return math.inf
        assert value.producer and twin.producer
        if own.shape != other.shape and value.producer.kind == twin.producer.kind:
            is_suggested = twin.name == value.name or twin in self._placed_alike(value)
            if is_suggested and not self._is_reshaped_anyway(value, twin):
                return math.inf
        return apart(own, other)

    def _is_reshaped_anyway(self, value: Value, twin: Value) -> bool:
        """Whether either side has the other's shape too, as it does where reshapes were merged."""
        mine, theirs = self.pairing.prints, self.pairing.their_prints
        equals, least = self.other.nearest(mine[value], self.own.depth(value))
        if least < _ALIKE and any(theirs[each].shape == mine[value].shape for each in equals):
            return True
        equals, least = self._nearest_of_mine(twin)
        later = (each for each in equals if order_of(each) > order_of(value))
        return least < _ALIKE and any(mine[each].shape == theirs[twin].shape for each in later)

    def _twin(self, value: Value) -> Value | None:
        own, theirs = self.pairing.prints[value], self.pairing.their_prints
        named = self.named.get(value.name)
        suggestions = [each for each in (named, *self._placed_alike(value)) if each in theirs]
        errors = {each: apart(own, theirs[each]) for each in suggestions if each}
        best = min(errors, key=errors.__getitem__, default=None)
        error = errors[best] if best else math.inf
        # An error that was only handed on needs no other explanation.
        if best and theirs[best].shape == own.shape and error <= self._inherited(value):
            return best
        nearest, least = self.other.nearest(own, self.own.depth(value))
        if least < (_ALIKE if own.family[1] else _EQUAL) and least <= _MUCH_NEARER * error:
            found = min(nearest, key=lambda each: (theirs[each].shape != own.shape, each != best))
            is_mutual = least <= _EQUAL or self._nearest_of_mine(found)[1] >= least / 1.01
            if is_mutual and not (best and self._is_idle_here_only(value, best, nearest)):
                return found
        if best is None or best.producer is None or value.producer is None:
            return None
        rivals, least = self._nearest_of_mine(best)
        if least < min(_MUCH_NEARER * error, _ALIKE):
            # It is another value. Optimizers fold a node into its producer and keep that name.
            is_folded = order_of(rivals[-1]) > order_of(value) and rivals[0] is not value
            if is_folded or (best is not named and best.producer.kind != value.producer.kind):
                return None
        return best

    def _is_idle_here_only(self, value: Value, suggested: Value, equals: list[Value]) -> bool:
        """Whether the node changes nothing, whereas its like on the other side does."""
        assert value.producer and suggested.producer
        passed_on = any(self.pairing.twins.get(each) in equals for each in value.producer.inputs)
        is_like = suggested.producer.kind == value.producer.kind and suggested not in equals
        return passed_on and is_like and self._nearest_of_mine(suggested)[1] > _EQUAL

    def _inherited(self, value: Value) -> float:
        assert value.producer
        errors = (self.pairing.errors.get(each, 0.0) for each in value.producer.inputs)
        return max(_EQUAL, min(max(errors, default=0.0), _ALIKE) * 1.01)

    def _nearest_of_mine(self, twin: Value) -> tuple[list[Value], float]:
        return self.own.nearest(self.pairing.their_prints[twin], self.other.depth(twin))

    def _placed_alike(self, value: Value) -> Iterator[Value]:
        """The results of the nodes that read the twins of what the value's node reads."""
        node, theirs = value.producer, self.pairing.their_prints
        assert node
        sources = [
            self.pairing.twins.get(each) or self.inputs.get(each)
            for each in node.inputs
            if each in self.changing
        ]
        known = [each for each in sources if each]
        if not known or len(known) < len(sources):
            return
        position, shape = node.outputs.index(value), self.pairing.prints[value].shape
        fewest = min(known, key=lambda each: len(each.readers))
        readers = [
            reader
            for reader in (fewest.readers if len(fewest.readers) <= _WINDOW else ())
            if position < len(reader.outputs) and reader.outputs[position] in theirs
            if all(each in reader.inputs for each in known)
        ]
        alike = [reader for reader in readers if reader.kind == node.kind]
        for reader in alike or readers:
            if alike or theirs[reader.outputs[position]].shape == shape:
                yield reader.outputs[position]
