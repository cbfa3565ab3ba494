"""`verify`."""

from __future__ import annotations

from collections.abc import Callable

from onnxwright._api.documents import open_document
from onnxwright._api.resizing import Dims, InputShapes
from onnxwright._io import Source
from onnxwright._results import Verification
from onnxwright._verify import GivenInputs, Verifier


def silently(_: str) -> None:
    pass


def verify(
    first: Source,
    second: Source,
    *,
    inputs: GivenInputs | None = None,
    input_shapes: InputShapes | None = None,
    dims: Dims | None = None,
    trace: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Verification:
    """Run both models on the same inputs. A difference is a result, not an exception.

    `input_shapes` and `dims` apply to `first`, from which the inputs are derived.
    """
    reference, other = open_document(first, input_shapes, dims), open_document(second, None, None)
    return Verifier(reference, inputs, progress or silently).judge(other)
