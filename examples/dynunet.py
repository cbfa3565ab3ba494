"""MONAI's 3-D DynUNet, whose transposed convolutions have no bias.

onnxwright export examples/dynunet.py:build dynunet.onnx --input-shape x:1,1,128,128,128
"""

from monai.networks.nets import DynUNet


def build(filters=(32, 64, 128, 256, 320)):
    levels = len(filters)
    return DynUNet(
        spatial_dims=3,
        in_channels=1,
        out_channels=3,
        kernel_size=[3] * levels,
        strides=[1] + [2] * (levels - 1),
        upsample_kernel_size=[2] * (levels - 1),
        filters=filters,
    ).eval()
