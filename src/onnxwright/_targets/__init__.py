"""What a runtime accepts and computes correctly. A target is data."""

from onnxwright._targets.loader import TargetSource, load_target, shipped_names
from onnxwright._targets.target import Objection, Target

__all__ = ["Objection", "Target", "TargetSource", "load_target", "shipped_names"]
