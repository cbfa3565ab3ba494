"""MONAI's SegResNet, which upsamples trilinearly three times.

onnxwright export examples/segresnet.py:build segresnet.onnx --input-shape x:1,4,224,224,128
"""

from monai.networks.nets import SegResNet


def build(filters=16):
    return SegResNet(in_channels=4, out_channels=3, init_filters=filters).eval()
