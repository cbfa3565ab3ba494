"""Show a command's progress and, for `--report`, record how it went."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnxwright
from onnxwright._cli.terminal import complain, progress, without_step

if TYPE_CHECKING:
    from onnxwright._report.verdict import Outcome

_REPLACING = ("optimize", "quantize")


class Run:
    """A command passes `stage` as its function's `progress`, and sets `result`."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self.result: Outcome | None = None
        self.written: Path | None = None
        """The model to report on, if the output is a folder."""
        self.seconds: dict[str, float] = {}
        self._show, self._stage, self._since = show, "", time.perf_counter()

    def stage(self, name: str) -> None:
        now = time.perf_counter()
        if self._stage:
            self.seconds[self._stage] = self.seconds.get(self._stage, 0) + now - self._since
        self._stage, self._since = without_step(name), now  # Steps of one stage add up.
        self._show(name)


@contextmanager
def recorded(
    report: Path | None, command: str, model: Path | None, other: Path | None = None, **options: Any
) -> Iterator[Run]:
    """`model`, `other` and `options` are as for `onnxwright.report`."""
    with progress() as show, ExitStack() as stack:
        if report is None:
            yield Run(show)
            return
        from onnxwright._api.reporting import report_format
        from onnxwright._io import StagedModel, read

        report_format(report, model, other)
        source = model
        if command in _REPLACING and model and other and _is_same_file(model, other):
            # The report shows the model that the command is about to replace.
            original = read(model)
            copy = stack.enter_context(StagedModel(other, original))
            copy.write(original.proto, original.payloads)
            source = copy.path
        title = " ".join(["onnxwright", command, *(path.name for path in (model, other) if path)])
        run, failure = Run(show), None
        try:
            yield run
        except (onnxwright.ModelError, onnxwright.VerificationError) as error:
            run.result = failure = error
        assert run.result is not None
        run.stage("Writing the report")
        # The command's work is over, and its output in place, whatever becomes of the report.
        try:
            onnxwright.report(
                run.result,
                report,
                source,
                run.written or other,
                title=title,
                seconds=run.seconds,
                **options,
            )
            remark = f"Wrote the report {report}."
        except onnxwright.UsageError as error:
            remark = f"warning: There is no report. {error}"
        except BaseException:
            complain(f"Stopped after {command} had finished. Only the report is missing.")
            raise
    complain(remark)
    if failure:
        raise failure


def _is_same_file(first: Path, second: Path) -> bool:
    return os.path.exists(first) and os.path.exists(second) and first.samefile(second)
