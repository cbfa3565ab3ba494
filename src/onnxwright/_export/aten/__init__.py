"""Importing a family registers its translations of ATen operators."""

from onnxwright._export.aten import arithmetic, numbers, views

__all__ = ["arithmetic", "numbers", "views"]
