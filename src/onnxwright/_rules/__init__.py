"""The rules that simplify a model."""

from onnxwright._rules.simplify import PASSES, RULES, simplify

__all__ = ["PASSES", "RULES", "simplify"]
