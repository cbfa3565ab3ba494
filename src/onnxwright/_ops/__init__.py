"""What each operator produces and demands, and the inference that applies this to a model."""

from onnxwright._ops import families
from onnxwright._ops.inference import Inference, Scope
from onnxwright._ops.site import Fault

__all__ = ["Fault", "Inference", "Scope", "families"]
