"""The rules that simplify a model."""

from onnxwright._rules.simplify import PASSES, RULES, Simplification, simplify

__all__ = ["PASSES", "RULES", "Simplification", "simplify"]
