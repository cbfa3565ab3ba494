"""Hold a quantized model to a budget, over the samples that were held back."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Literal

from onnxwright._compare.budget import cosine, relative_error, top1_agreement
from onnxwright._compare.elements import is_evidence, is_telling
from onnxwright._compare.intermediates import is_sizing
from onnxwright._compare.order import in_one_order
from onnxwright._compare.reference import Trial
from onnxwright._compare.sides import Sides
from onnxwright._inputs.decoders import Decoder
from onnxwright._ir import Value
from onnxwright._ir.walks import downstream
from onnxwright._results import OutputComparison, Verification
from onnxwright._runners.runner import Results
from onnxwright._verify.verdict import Verdict

_WAY_OUT = " Calibrate on more inputs that are typical of the model's task, or raise --max-error."


def within_budget(
    sides: Sides,
    budget: float,
    results: Mapping[Trial, Results],
    unshared: set[Value],
    decoder: Decoder | None,
) -> Verdict:
    model, trials = sides.reference.model, list(results)
    dependent = downstream(model.graph, model.required_inputs, is_sizing)
    is_real = all(trial.is_given for trial in trials)
    has_stepped = any(trial.follows in results for trial in trials)
    caches = set(decoder.caches.values() if decoder and has_stepped else ())
    wanted = [in_one_order(model.graph, trial.results) for trial in trials]
    got = [in_one_order(model.graph, results[trial]) for trial in trials]

    def compared(value: Value) -> OutputComparison:
        own = [each[value.name] for each in wanted]
        theirs = [sides.candidate.conformed(a, b[value.name]) for a, b in zip(own, got)]
        error, reason = relative_error(own, theirs), None
        # Made-up inputs may saturate an output, and then its error means nothing.
        shows = value not in dependent or (is_evidence(own) if is_real else is_telling(own))
        is_compared = (
            bool(trials) and value not in unshared and (shows or (is_real and error > budget))
        )
        if not is_compared:
            reason = "Not compared: it is random, saturated or constant on these inputs."
        elif error > budget and not (value.name in caches and math.isfinite(error)):
            size = f"is {error:.3g}" if math.isfinite(error) else "is a NaN or another shape"
            reason = f"Its relative error {size}, above the budget of {budget:.3g}."
        return OutputComparison(
            name=value.name,
            compared=is_compared,
            error=error if math.isfinite(error) else None,
            tolerance=budget,
            reason=reason,
            cosine=cosine(own, theirs),
            top1=top1_agreement(own, theirs),
        )

    outputs = list(map(compared, dict.fromkeys(model.graph.outputs)))
    notable = sorted((each for each in outputs if each.reason), key=lambda each: not each.compared)
    status: Literal["passed", "failed", "skipped"] = "passed"
    if notable:
        status = "failed" if notable[0].compared else "skipped"
    notes = [] if is_real else ["The error was measured on made-up inputs, and yours may differ."]
    if caches:
        notes.append("The cache has no budget: it is judged by the logits of the later steps.")
    advice = _WAY_OUT if status == "failed" else ""
    verification = Verification(
        status=status,
        reason=f"'{notable[0].name}': {notable[0].reason}{advice}" if notable else None,
        runs=[trial.shapes for trial in trials],
        max_error=None if notable else max(e.error or 0.0 for e in outputs if e.name not in caches),
        notes=notes,
        outputs=outputs,
    )
    return Verdict(verification, sides)
