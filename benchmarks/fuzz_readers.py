"""Feed damaged models, dimensions and targets to the readers, with caps on time and memory.

Every input must give a result or an OnnxwrightError. The same kind and seed give the same input.
"""

import argparse
import itertools
import multiprocessing
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path
from random import Random

import onnx
from fuzzing import models, targets

import onnxwright

KINDS = {
    maker.__name__: maker
    for maker in (
        *(models.structure, models.conversion, models.wire, models.text, models.external),
        *(models.dimensions, targets.target, targets.condition),
    )
}
MOST_SECONDS = 4
MOST_BYTES = 1 << 30


class Overdue(BaseException):
    pass


def readers(kind, seed, originals, folder):
    random = Random(f"{kind} {seed}")
    return KINDS[kind](random.choice(random.choice(originals)), folder, random)


def outcome(calls):
    """Whether any call was refused. A fault raises, and so does a warning."""
    refused = False
    for call in calls:
        try:
            with warnings.catch_warnings(action="error"):
                call()
        except onnxwright.OnnxwrightError:
            refused = True
    return "refused" if refused else "read"


def fault(error):
    """The same for all inputs that fail in one place."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if "onnxwright" in Path(each.filename).parts] or frames
    places = (f"{Path(each.filename).name}:{each.lineno}" for each in own[:-4:-1])
    return f"{type(error).__name__} at {' < '.join(places)}"


def work(kind, first, originals, folder, pipe):
    def overdue(*_):
        raise Overdue

    signal.signal(signal.SIGVTALRM, overdue)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + MOST_BYTES,) * 2)
    for seed in itertools.count(first):
        started, detail = time.process_time(), ""
        signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
        signal.setitimer(signal.ITIMER_PROF, 2 * MOST_SECONDS)  # Ends a hang outside Python.
        try:
            result = outcome(readers(kind, seed, originals, folder))
        except (Exception, Overdue) as error:
            result, detail = fault(error), ascii(str(error))[:120]
        pipe.send((result, detail, time.process_time() - started))
        pipe.recv()


def results(kind, seed, originals):
    """Each seed's outcome, detail and CPU seconds. A child does the work, since it may die."""
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        while True:
            ours, theirs = context.Pipe()
            child = context.Process(target=work, args=(kind, seed, originals, Path(folder), theirs))
            child.start()
            theirs.close()
            try:
                while True:
                    result, *rest = ours.recv()
                    yield seed, result, *rest
                    seed += 1
                    if result.startswith(("Overdue", "MemoryError")):
                        break  # What that input left in the caches would count against the next.
                    ours.send(None)
            except EOFError:
                child.join()
                yield seed, f"died of signal {-child.exitcode}", "", 1
                seed += 1
            finally:
                child.kill()
                child.join()


def run(kind, first, seconds, originals):
    """Print the first input with each fault, and the counts. Return the number of faults."""
    counts = Counter()
    for seed, result, detail, spent in results(kind, first, originals):
        if result not in ("read", "refused", *counts):
            print(f"{kind} {seed}: {result} {detail}", flush=True)
        counts[result] += 1
        if (seconds := seconds - spent) <= 0:
            break
    faults = counts.total() - counts["read"] - counts["refused"]
    print(f"{kind}: {counts['read']} read, {counts['refused']} refused, {faults} faults")
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), help=", ".join(KINDS))
    parser.add_argument("--seconds", type=float, default=30, help="CPU time for each kind")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--keep", type=Path, help="run only the first seed, in this folder")
    parser.add_argument("--models", type=Path, help="a folder with more small models to damage")
    args = parser.parse_args()
    operator_tests = list(models.operator_tests())
    originals = [operator_tests, operator_tests, models.random_graphs(500)]
    if args.models:
        originals.insert(0, [onnx.load(path) for path in sorted(args.models.rglob("*.onnx"))])
    if args.keep:
        args.keep.mkdir(parents=True, exist_ok=True)
        print(outcome(readers(args.kinds[0], args.first, originals, args.keep)))
        return 0
    onnxwright.optimize(originals[-1][0], verify=False)  # So that no child imports anything.
    return int(sum(run(kind, args.first, args.seconds, originals) for kind in args.kinds) > 0)


if __name__ == "__main__":
    sys.exit(main())
