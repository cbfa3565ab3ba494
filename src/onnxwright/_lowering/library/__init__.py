"""The lowerings, by family."""

from onnxwright._lowering.goal import Lowering
from onnxwright._lowering.library import (
    activations,
    arithmetic,
    attention,
    containers,
    element_types,
    layout,
    normalizations,
    products,
    reductions,
)

LOWERINGS: list[Lowering] = [
    *element_types.LOWERINGS,  # First, since an operator in a wider type beats its parts.
    *activations.LOWERINGS,
    *arithmetic.LOWERINGS,
    *attention.LOWERINGS,
    *containers.LOWERINGS,
    *layout.LOWERINGS,
    *normalizations.LOWERINGS,
    *products.LOWERINGS,
    *reductions.LOWERINGS,
]
