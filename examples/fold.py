"""unfoldNd's FoldNd. It scatter-adds, which TensorRT 8.6 refuses or computes as an overwrite.

onnxwright export examples/fold.py:build fold.onnx --input-shape input:batch,12,45 \\
    --target tensorrt-8.6
"""

from unfoldNd import FoldNd


def build():
    return FoldNd((4, 8), 2, padding=1).eval()
