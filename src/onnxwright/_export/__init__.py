"""PyTorch to ONNX. Importing this package imports torch."""
