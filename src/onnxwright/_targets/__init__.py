"""What a runtime accepts and computes correctly. A target is data."""

from onnxwright._targets.target import Objection, Target

__all__ = ["Objection", "Target"]
