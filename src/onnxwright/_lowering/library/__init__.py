"""The lowerings, by family."""

from onnxwright._lowering.goal import Lowering
from onnxwright._lowering.library import (
    activations,
    arithmetic,
    attention,
    col2im,
    containers,
    convolutions,
    defaults,
    element_types,
    fourier,
    fused_attention,
    fused_layers,
    layout,
    normalizations,
    padding,
    plain_forms,
    plain_values,
    pooling,
    products,
    quantized,
    reductions,
    resizing,
    sampling,
    scatter,
)

LOWERINGS: list[Lowering] = [
    *defaults.LOWERINGS,
    *element_types.LOWERINGS,  # First, since an operator in a wider type beats its parts.
    *plain_forms.LOWERINGS,  # Likewise, an operator on plainer operands.
    *plain_values.LOWERINGS,
    *activations.LOWERINGS,
    *arithmetic.LOWERINGS,
    *attention.LOWERINGS,
    *containers.LOWERINGS,
    *layout.LOWERINGS,
    *normalizations.LOWERINGS,
    *products.LOWERINGS,
    *reductions.LOWERINGS,
    *col2im.LOWERINGS,
    *convolutions.LOWERINGS,
    *fourier.LOWERINGS,
    *padding.LOWERINGS,
    *pooling.LOWERINGS,
    *resizing.LOWERINGS,
    *sampling.LOWERINGS,
    *scatter.LOWERINGS,
    *quantized.LOWERINGS,
    *fused_attention.LOWERINGS,
    *fused_layers.LOWERINGS,
]
