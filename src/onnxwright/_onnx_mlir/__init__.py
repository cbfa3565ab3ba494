"""What onnx-mlir's users call: its command line and its Python classes."""
