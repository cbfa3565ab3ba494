"""The public functions. None changes its argument or prints anything."""

from onnxwright._api.checking import check, repair
from onnxwright._api.exporting import export, register_lowering
from onnxwright._api.optimizing import optimize, rules
from onnxwright._api.shaping import shapes, signature
from onnxwright._api.targeting import targets
from onnxwright._api.verifying import verify

__all__ = [
    "check",
    "export",
    "optimize",
    "register_lowering",
    "repair",
    "rules",
    "shapes",
    "signature",
    "targets",
    "verify",
]
