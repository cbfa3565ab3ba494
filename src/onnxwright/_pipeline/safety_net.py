"""Have a result judged, and look for a better one if it fails."""

from __future__ import annotations

from onnxwright._diagnose import diagnose
from onnxwright._io import Document
from onnxwright._pipeline.confirmation import confirmed_on
from onnxwright._pipeline.lossy import Lossy, Setting
from onnxwright._pipeline.observer import Observer
from onnxwright._pipeline.passes import Criteria, Passes
from onnxwright._pipeline.rewriter import Candidate, Rewriter
from onnxwright._results import Verification
from onnxwright._runners.onnxruntime import OnnxRuntime
from onnxwright._runners.runner import Runner
from onnxwright._verify import Judge, Policy, Verdict

_MOST_BAD_RULES = 3


class SafetyNet:
    def __init__(
        self,
        passes: Passes,
        original: Document,
        repaired: Document,
        rewriter: Rewriter,
        observer: Observer,
    ) -> None:
        self._passes, self._original, self._repaired = passes, original, repaired
        self._rewriter, self._observer = rewriter, observer

    def verify(self, candidate: Candidate, criteria: Criteria) -> tuple[Candidate, Verification]:
        """What is with the writer in the end, and what is known of it."""
        self._write(candidate)
        verification = self._verify(criteria)
        return self._written, verification

    def _write(self, candidate: Candidate) -> None:
        self._written = candidate
        self._passes.write.write(candidate.document, self._observer.progress)

    def _verify(self, criteria: Criteria) -> Verification:
        passes, policy = self._passes, criteria.policy
        is_repaired = criteria.reference is None and self._repaired is not self._original
        judge = Judge(
            criteria.reference or OnnxRuntime(self._original, "the original"),
            criteria.inputs,
            self._observer.progress,
            stand_in=OnnxRuntime(self._repaired, "the original") if is_repaired else None,
        )
        verdict = self._judge_exact(judge, policy)
        if passes.lossy and verdict.verification.status != "failed":
            lenient = passes.lossy.policy(policy)
            given = criteria.inputs.given is not None
            if of_lossy := self._judge_lossy(judge, passes.lossy, lenient, given):
                verdict, policy = of_lossy, lenient
        verification = verdict.verification
        if verification.status == "failed":
            return diagnose(verdict)
        if verification.status == "passed" and passes.target and passes.target.runtime:
            runtime, written = passes.target.runtime, passes.write.runner
            return confirmed_on(runtime, written, judge, policy, verification)
        return verification

    def _judge_exact(self, judge: Judge, policy: Policy) -> Verdict:
        verdict = judge(self._passes.write.runner(self._as_result), policy)

        def is_wrong(document: Document) -> bool:
            # As a model also where a library failed: building one for each step would take long.
            again = judge(self._as_result(document), policy, only=verdict.trial)
            return again.verification.status == "failed"

        for _ in range(_MOST_BAD_RULES):
            failed = verdict.verification.status == "failed"
            if not failed or not (candidate := self._rewriter.without_bad_rule(is_wrong)):
                break
            self._write(candidate)
            verdict = judge(self._passes.write.runner(self._as_result), policy)
        return verdict

    def _judge_lossy(
        self, judge: Judge, lossy: Lossy, policy: Policy, given: bool
    ) -> Verdict | None:
        """None if the pass changes nothing."""
        exact, progress = self._written, self._observer.progress
        setting = Setting(
            self._rewriter.baseline, self._rewriter.goal, judge.feeds(), policy, progress, given
        )
        for candidate in lossy.attempts(exact, setting):
            self._observer.dump(lossy.name, candidate.document)
            self._write(candidate)
            if candidate.document is exact.document:
                return None
            verdict = judge(self._passes.write.runner(lossy.runner), policy)
            if verdict.verification.status != "failed":
                break
        return verdict

    def _as_result(self, document: Document) -> Runner:
        return OnnxRuntime(document, self._passes.result_title)
