"""Convert a model's weights and arithmetic to float16, wherever that is safe."""

from onnxwright._precision.halving import Halving

__all__ = ["Halving"]
