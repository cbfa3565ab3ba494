"""How many damaged models does `check` find, and how many working ones does it reject?

Each mutant is a valid model with one attribute, weight shape or constant changed. onnxruntime
says whether it is broken. The models are ONNX's own operator tests and those on the command line;
each of the latter needs sample inputs in `*.npz` files in its folder.

Operator tests get every input but the first as an initializer. Those that onnxruntime cannot run
or `onnx.checker` rejects are left out. Inner annotations and output sizes are removed, since they
would give most mutants away. A mutant is broken if onnxruntime, with its optimizations off, fails
to load it or fails on every input tried: the samples and, for a given model, all dynamic axes at
1, 2 and 32. Only errors count as found, and `onnx.checker` runs with `full_check=True`.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import random
import resource
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime
from onnx import AttributeProto, defs, numpy_helper

import onnxwright

BAR = 0.95
SECONDS_PER_JOB = 20
MOST_MEMORY = 6 << 30
DIED = "The process crashed or did not finish."

Feeds = dict[str, np.ndarray]


@dataclass
class Subject:
    name: str
    model: onnx.ModelProto
    feeds: list[Feeds]


@dataclass
class Outcome:
    mutant: str
    rejection: str
    """Why onnxruntime rejects the mutant, or nothing if it runs."""
    checker_objects: bool
    errors: list[onnxwright.Finding]
    crash: str


def operator_tests() -> Iterator[Subject]:
    """Every input but the first becomes an initializer."""
    with warnings.catch_warnings(action="ignore"):
        cases = import_module("onnx.backend.test.case.node").collect_testcases(None)
    for case in cases:
        inputs, model = case.data_sets[0][0], case.model
        if inputs and all(isinstance(each, np.ndarray | np.generic) for each in inputs):
            graph, model.ir_version = model.graph, max(model.ir_version, 4)
            for declared, array in list(zip(graph.input, inputs))[1:]:
                graph.initializer.append(numpy_helper.from_array(np.asarray(array), declared.name))
            del graph.input[1:]
            yield Subject(case.name, model, [{graph.input[0].name: np.asarray(inputs[0])}])


def stored_model(path: Path) -> Subject:
    """The model with its samples, and the first of them at other sizes of the dynamic axes."""
    model = onnx.load(path)
    feeds = [dict(np.load(sample)) for sample in sorted(path.parent.glob("*.npz"))]
    if not feeds:
        sys.exit(f"{path} has no sample inputs (*.npz) beside it.")
    for size in (1, 2, 32):
        resized = dict(feeds[0])
        for value in model.graph.input:
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                if dim.dim_value < 1 and value.name in resized:
                    resized[value.name] = resized[value.name].take(range(size), axis, mode="wrap")
        feeds.append(resized)
    return Subject(str(path), model, feeds)


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def forget_sizes(model: onnx.ModelProto) -> None:
    """Stale annotations would give away every mutant that changes a shape."""
    for graph in graphs(model.graph):
        del graph.value_info[:]
        for output in graph.output:
            for dim in output.type.tensor_type.shape.dim:
                dim.Clear()


def other_number(number: Any, rng: random.Random) -> Any:
    choices = {number + 1, number - 1, 2 * number, number + 7, -number - 5, 0, -1} - {number}
    return rng.choice(sorted(each for each in choices if abs(each) < 2**63) or [0])


def other_list(entries: Sequence[Any], rng: random.Random) -> list[Any]:
    entries, how = list(entries), rng.randrange(4)
    if not entries or how == 0:
        return entries + (entries[-1:] or [1])
    if how == 1:
        return entries[:-1]
    index = rng.randrange(len(entries))
    old = entries[index]
    entries[index] = b"other" if isinstance(old, bytes) else other_number(old, rng)
    return entries


def damage_tensor(tensor: onnx.TensorProto, rng: random.Random) -> str:
    array = numpy_helper.to_array(tensor).copy()
    if 0 < array.size <= 64 and array.dtype.kind in "if" and rng.random() < 0.5:
        index = rng.randrange(array.size)
        array.flat[index] = np.array(other_number(array.flat[index].item(), rng)).astype(
            array.dtype
        )
        change = f"element {index} is {array.flat[index]}"
    else:
        shape = [abs(size) for size in other_list(array.shape, rng)]
        if np.prod(shape) > 16 * array.size + 1024:
            shape = [*array.shape, 1]
        change, array = f"shape {list(array.shape)} is {shape}", np.resize(array, shape)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return change


def damage_attribute(attribute: AttributeProto, rng: random.Random) -> str:
    if attribute.type == AttributeProto.TENSOR:
        return damage_tensor(attribute.t, rng)
    if attribute.type == AttributeProto.STRING:
        attribute.s = rng.choice([b"other", attribute.s[:-1]])
    elif attribute.type == AttributeProto.INT:
        attribute.i = other_number(attribute.i, rng)
    elif attribute.type == AttributeProto.FLOAT:
        attribute.f = other_number(attribute.f, rng)
    else:
        entries = getattr(attribute, AttributeProto.AttributeType.Name(attribute.type).lower())
        entries[:] = other_list(entries, rng) if entries else []
    return f"is {str(onnx.helper.get_attribute_value(attribute))[:80]}"


_MUTABLE = {
    getattr(AttributeProto, name)
    for name in ("INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS", "TENSOR")
}


def targets(model: onnx.ModelProto) -> Iterator[tuple[onnx.NodeProto | None, Any]]:
    """Initializers, attributes, and the defaults of attributes that a node leaves out."""
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    for graph in graphs(model.graph):
        yield from ((None, tensor) for tensor in graph.initializer)
        for node in graph.node:
            attributes = {}
            if defs.has(node.op_type, opsets[node.domain], node.domain):
                formals = defs.get_schema(node.op_type, opsets[node.domain], node.domain).attributes
                attributes = {name: formals[name].default_value for name in sorted(formals)}
            attributes |= {attribute.name: attribute for attribute in node.attribute}
            yield from ((node, each) for each in attributes.values() if each.type in _MUTABLE)


def mutant_of(subject: Subject, seed: str) -> tuple[str, onnx.ModelProto] | None:
    model, rng = onnx.ModelProto(), random.Random(seed)
    model.CopyFrom(subject.model)
    candidates = list(targets(model))
    if not candidates:
        return None
    node, target = rng.choice(candidates)
    if node is None:
        change = f"initializer {target.name}: {damage_tensor(target, rng)}"
    else:
        if all(attribute.name != target.name for attribute in node.attribute):
            node.attribute.append(target)
            target = node.attribute[-1]
        change = f"{node.op_type} {node.output[0]}: {target.name} {damage_attribute(target, rng)}"
    return None if model == subject.model else (f"{subject.name}: {change}", model)


def mutants(subject: Subject, count: int, seed: int) -> dict[str, onnx.ModelProto]:
    drawn = (
        mutant_of(subject, f"{seed} {Path(subject.name).parts[-2:]} {n}") for n in range(count)
    )
    return dict(filter(None, drawn))


def isolated(job: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`job` on each item, in a child process that is replaced when it dies."""

    def work(start: int, pipe: Any) -> None:
        resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        for item in items[start:]:
            pipe.send(job(item))

    results: list[Any] = []
    context = multiprocessing.get_context("fork")
    while len(results) < len(items):
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=work, args=(len(results), theirs))
        child.start()
        theirs.close()
        try:
            while len(results) < len(items):
                if not ours.poll(SECONDS_PER_JOB):
                    raise EOFError
                results.append(ours.recv())
        except EOFError:
            results.append(DIED)
        child.kill()
        child.join()
    return results


def rejection(model: onnx.ModelProto, feeds: list[Feeds]) -> str:
    """onnxruntime's complaint, unless the model runs on one of the feeds."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session, complaint = None, ""
    for feed in feeds:
        try:
            session = session or onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0
            )
            session.run(None, feed)
            return ""
        except Exception as error:  # Its errors share no other base class.
            complaint = complaint or " ".join(str(error).split()) or repr(error)
            if session is None:
                break
    return complaint


def checker_objects(model: onnx.ModelProto) -> bool:
    try:
        onnx.checker.check_model(model, full_check=True)
    except Exception:
        return True
    return False


def check_errors(model: onnx.ModelProto) -> list[onnxwright.Finding] | str:
    try:
        return onnxwright.check(model).errors
    except Exception as error:
        return repr(error)


def measure(subjects: list[Subject], count: int, seed: int) -> list[Outcome]:
    for subject in subjects:
        forget_sizes(subject.model)
    invalid = isolated(lambda s: checker_objects(s.model) or rejection(s.model, s.feeds), subjects)
    drawn = [
        (name, model, subject.feeds)
        for subject, skipped in zip(subjects, invalid)
        if not skipped
        for name, model in mutants(subject, count, seed).items()
    ]
    rejections = isolated(lambda mutant: rejection(*mutant[1:]), drawn)
    objections = isolated(lambda mutant: checker_objects(mutant[1]), drawn)
    verdicts = isolated(lambda mutant: check_errors(mutant[1]), drawn)
    return [
        Outcome(name, why, objects is True, *(([], ours) if isinstance(ours, str) else (ours, "")))
        for (name, _, _), why, objects, ours in zip(drawn, rejections, objections, verdicts)
    ]


def tally(outcomes: list[Outcome]) -> Counter[str]:
    counts = Counter[str]()
    for each in outcomes:
        side = "broken" if each.rejection else "running"
        counts[side] += 1
        counts[f"{side}, check"] += bool(each.errors)
        counts[f"{side}, refused"] += any(not error.repairable for error in each.errors)
        counts[f"{side}, checker"] += each.checker_objects
        counts["crashes"] += bool(each.crash)
    return counts


def report(title: str, outcomes: list[Outcome], verbose: bool) -> None:
    for each in outcomes:
        if each.crash:
            print(f"CRASH {each.mutant}: {each.crash}")
        elif verbose and each.rejection and not each.errors:
            print(f"MISS {each.mutant}: {each.rejection}")
        elif verbose and each.errors and not each.rejection:
            print(f"RUNS {each.mutant}: [{each.errors[0].code}] {each.errors[0].message}")
    n = tally(outcomes)
    ours, theirs = (n[f"broken, {by}"] / max(n["broken"], 1) for by in ("check", "checker"))
    print(
        f"{title}: of {n['broken']} broken mutants, check finds {n['broken, check']} ({ours:.1%})"
        f" and onnx.checker {n['broken, checker']} ({theirs:.1%}). Of {n['running']} that run,"
        f" check has errors on {n['running, check']} ({n['running, refused']} beyond repair) and"
        f" onnx.checker on {n['running, checker']}. check crashes on {n['crashes']}.",
        flush=True,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--per-test", type=int, default=6, help="draws for each operator test")
    parser.add_argument("--per-model", type=int, default=60, help="draws for each given model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="list misses and disputed errors")
    given = parser.parse_args()
    check_errors(onnx.ModelProto())  # Imports happen once, not in each child.
    tests = measure(list(operator_tests()), given.per_test, given.seed) if given.per_test else []
    if tests:
        report("Operator tests", tests, given.verbose)
    models = [
        outcome
        for path in given.models
        for outcome in measure([stored_model(path)], given.per_model, given.seed)
    ]
    if models:
        report("Given models", models, given.verbose)
    report("All", tests + models, False)
    counts = tally(tests + models)
    return int(counts["crashes"] > 0 or counts["broken, check"] < BAR * counts["broken"])


if __name__ == "__main__":
    sys.exit(main())
