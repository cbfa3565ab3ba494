"""Save a case that shows a difference, with a script that needs nothing of ours."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from onnxwright._compare.elements import Residuals, is_discrete
from onnxwright._compare.sides import Sides
from onnxwright._diagnose.cases import Case, Piece
from onnxwright._errors import OnnxwrightError, UsageError
from onnxwright._io.filesystem import hidden_folder, remove_folder
from onnxwright._runners.deployed import Deployed, write_model
from onnxwright._runners.emulated import EmulatedProcess
from onnxwright._runners.probe import probing
from onnxwright._runners.process import LIBRARY, child_environment, is_crash
from onnxwright._runners.runner import RunFailure

_FORMAT = 1
_MOST_SECONDS = 120


def require_free(folder: Path) -> None:
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UsageError(f"Cannot save to {folder}: it exists, and is not an empty folder.")
        if not folder.absolute().parent.is_dir():
            raise UsageError(f"Cannot save to {folder}: the folder around it does not exist.")
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot save to {folder}: {getattr(error, 'strerror', error)}.") from None


def save_first(cases: Iterable[Case], sides: Sides, folder: Path) -> bool:
    """Save the first case whose script does show the difference. Return whether there was one."""
    try:
        for case in cases:
            with ExitStack() as cleanup:
                cleanup.callback(remove_folder, hidden := hidden_folder(folder.parent))
                staged = Path(hidden, "case")
                staged.mkdir()
                if _write(case, sides, staged) and _shows(staged):
                    if folder.exists():  # It may be a link, or the working directory.
                        for path in staged.iterdir():
                            shutil.move(path, folder / path.name)
                    else:
                        staged.rename(folder)
                    return True
    except OSError as error:
        raise UsageError(f"Cannot save to {folder}: {error.strerror}.") from None
    return False


def _write(case: Case, compared: Sides, folder: Path) -> bool:
    candidate, own_seeds = compared.candidate, compared.reference.own_seeds
    arrays: list[np.ndarray] = []

    def side(piece: Piece, file: str, runtime: str) -> dict[str, object]:
        if file.endswith(".onnx") and not (folder / file).exists():
            write_model(probing(piece.document, (), own_seeds), folder / file)
        inputs = {}
        for name, array in piece.feeds.items():
            plain = array.astype(str) if array.dtype.kind == "O" else array
            same = (n for n, old in enumerate(arrays) if _is_same(old, plain))
            if (index := next(same, len(arrays))) == len(arrays):
                arrays.append(plain)
            inputs[name] = f"arr_{index}"
        return {"runtime": runtime, "file": file, "inputs": inputs, "outputs": piece.outputs}

    pieces = [piece for piece in (case.first, case.second) if piece]
    if not all(isinstance(a, np.ndarray) for piece in pieces for a in piece.feeds.values()):
        return False
    if isinstance(candidate, Deployed) and isinstance(candidate.process, EmulatedProcess):
        return False  # The script could not load its library.
    exact = case.exact_form
    if not isinstance(candidate, Deployed):
        sides = [
            side(piece, file, "reference") for piece, file in zip(pieces, ("a.onnx", "b.onnx"))
        ]
    else:
        runtime = candidate.process.runtime
        exact &= runtime.keeps_form
        sides = [side(case.first, "model.onnx", "reference")]
        name = "library" if runtime is LIBRARY else runtime.module
        sides.append(side(case.first, candidate.file_name, name))
        if runtime is LIBRARY:
            try:
                candidate.build(case.first.document, folder / candidate.file_name)
            except OnnxwrightError:
                return False
    try:
        scales = _scales(case.first, compared)
    except RunFailure:
        return False
    np.savez(folder / "inputs.npz", *arrays, allow_pickle=False, **scales)
    described = {"version": _FORMAT, "tolerance": case.limit, "exact_form": exact, "sides": sides}
    (folder / "case.json").write_text(json.dumps(described, indent=2) + "\n")
    shutil.copyfile(Path(__file__).with_name("repro_script.py"), folder / "repro.py")
    return True


def _scales(piece: Piece, sides: Sides) -> dict[str, np.ndarray]:
    """What each element's error is measured against, so that the script need not work it out."""
    runner = sides.reference.of(piece.document)
    runner.own_seeds = sides.reference.own_seeds
    results = runner.results(piece.feeds)
    return {
        f"scale_{index}": Residuals(result, result).units
        for index, result in enumerate(results[name] for name in piece.outputs)
        if isinstance(result, np.ndarray) and result.size and not is_discrete(result)
    }


def _is_same(first: np.ndarray, second: np.ndarray) -> bool:
    return first.dtype == second.dtype and np.array_equal(first, second)


def _shows(folder: Path) -> bool:
    """A crash or a hang of the second side shows it too."""
    command = [sys.executable, "-B", str(folder.absolute() / "repro.py")]
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            timeout=_MOST_SECONDS,
            env=child_environment(),
            check=False,
        )
    except subprocess.TimeoutExpired as hang:
        return (hang.stdout or b"").count(b"Running ") == 2
    if is_crash(done.returncode):
        return done.stdout.count(b"Running ") == 2
    return done.returncode == 1 and (b"They differ." in done.stdout or b"It fails" in done.stdout)
