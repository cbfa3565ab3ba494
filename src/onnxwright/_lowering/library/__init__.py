"""The lowerings, by family."""

from onnxwright._lowering.goal import Lowering

LOWERINGS: list[Lowering] = []
